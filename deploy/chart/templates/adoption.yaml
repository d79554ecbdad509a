{{- if .Values.adoption.enabled -}}
{{- $name := first .Values.schedulerNames -}}
{{- $version := "" -}}
{{- range list "v1beta1" "v1" -}}
{{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) -}}
{{- $version = . -}}
{{- end -}}
{{- end -}}
{{- if not $version -}}
{{- fail "adoption.enabled needs the API of MutatingAdmissionPolicy, which the cluster does not serve; see docs/operations.md" -}}
{{- end -}}
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-pods
spec:
  # A fault of this policy must not keep anything from being created.
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    - name: for-the-default-scheduler
      expression: "object.spec.schedulerName == 'default-scheduler' && !has(object.spec.nodeName)"
    - name: not-of-a-daemonset
      expression: "!object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet')"
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: |
          [JSONPatch{op: 'replace', path: '/spec/schedulerName', value: {{ toJson $name }}}]
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-jobs
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [CREATE]}
  matchConditions:
    - name: for-weir
      expression: |
        object.spec.template.spec.schedulerName in {{ append .Values.schedulerNames "default-scheduler" | toJson }}
    - name: can-take-a-failure-policy
      expression: "object.spec.template.spec.restartPolicy == 'Never' && !has(object.spec.podFailurePolicy)"
  mutations:
    # The replacement policy has been defaulted by now, to a value that a Job with a failure policy may not have.
    - patchType: JSONPatch
      jsonPatch:
        expression: |
          [
            JSONPatch{op: 'add', path: '/spec/podReplacementPolicy', value: 'Failed'},
            JSONPatch{op: 'add', path: '/spec/podFailurePolicy', value: Object.spec.podFailurePolicy{
              rules: [Object.spec.podFailurePolicy.rules{
                action: 'Ignore',
                onPodConditions: [Object.spec.podFailurePolicy.rules.onPodConditions{type: 'DisruptionTarget', status: 'True'}]
              }]
            }}
          ]
{{- range list "pods" "jobs" }}
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $.Release.Name }}-{{ . }}
spec:
  policyName: {{ $.Release.Name }}-{{ . }}
  matchResources:
    namespaceSelector:
      matchLabels: {weir/scheduler-name: {{ toJson $name }}}
      matchExpressions:
        # weir cannot schedule its own pods.
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ toJson $.Release.Namespace }}]}
{{- end }}
{{- end }}
