//! The SparkApplication of Kubeflow's Spark operator, with the requests that Spark itself works out.

use serde_json::{Value, json};

use super::pods::{Naming, Pods};
use super::{Manifest, at, items, text};

const MEBIBYTE: u64 = 1 << 20;
const LEAST_OVERHEAD: u64 = 384 * MEBIBYTE;

/// The settings of the driver or of the executors.
struct Role<'a> {
    name: &'static str,
    application: &'a Value,
}

pub fn expand(manifest: &mut Manifest, object: &Value) -> Result<(), String> {
    let (spec, name) = (&object["spec"], manifest.key.name.clone());
    let [driver, executor] = ["driver", "executor"].map(|name| Role { name, application: spec });
    let pod = driver
        .setting("driver.podName", "spark.kubernetes.driver.pod.name")
        .unwrap_or(format!("{name}-driver"));
    let roles = [
        (&driver, manifest.itself(), 1, Naming::Exact(pod.clone())),
        (
            &executor,
            manifest.owner("v1", "Pod", &pod),
            executor.instances()?,
            Naming::Random(format!("{name}-exec")),
        ),
    ];
    for (role, owner, count, naming) in roles {
        let template = spec[role.name].get("template").filter(|template| !template.is_null());
        let template = json!({"template": template.unwrap_or(&json!({"spec": {}}))});
        let mut pods = Pods::new(&template, "template", &owner, count, naming)?;
        for labels in [&object["metadata"]["labels"], &spec[role.name]["labels"]] {
            entries(labels).for_each(|(key, value)| pods.label(key, value));
        }
        pods.label("spark-role", role.name);
        pods.label("spark-app-selector", format!("spark-{name}"));
        pods.label("sparkoperator.k8s.io/app-name", &name);
        role.size(&mut pods)?;
        role.customise(&mut pods);
        manifest.add(pods)?;
    }
    manifest.remark_if_suspended(&spec["suspend"]);
    manifest.remark_stages("makes its executors once the driver runs");
    if text(&spec["batchScheduler"]).is_some() {
        // The real group has a minimum of one pod and the resources of all, and weir starts that only if all fit.
        let options = &spec["batchSchedulerOptions"];
        let minimum = manifest.pod_count();
        manifest.add_group(&json!({"minMember": minimum, "queue": options["queue"], "priorityClassName": options["priorityClassName"]}));
    }
    Ok(())
}

impl Role<'_> {
    /// A field of the spec, else a key of its sparkConf. `*` stands for the role in both.
    fn setting(&self, path: &str, key: &str) -> Option<String> {
        let field = at(self.application, &path.replace('*', self.name));
        let conf = &self.application["sparkConf"][key.replace('*', self.name)];
        [field, conf].into_iter().find_map(|value| match value {
            Value::Null => None,
            Value::String(text) => Some(text.clone()),
            other => Some(other.to_string()),
        })
    }

    fn parse<T>(
        &self,
        path: &str,
        key: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let name = key.replace('*', self.name);
        let parsed = |text: String| {
            parse(text.trim()).ok_or(format!("sets {name} to {text:?}, which Spark cannot read"))
        };
        self.setting(path, key).map(parsed).transpose()
    }

    /// How many executors the application starts with.
    fn instances(&self) -> Result<usize, String> {
        let count = |path, key| self.parse(path, key, |text| text.parse::<u32>().ok());
        let stated = count("executor.instances", "spark.executor.instances")?;
        if self.setting("dynamicAllocation.enabled", "spark.dynamicAllocation.enabled").as_deref()
            != Some("true")
        {
            return Ok(stated.unwrap_or(1) as usize);
        }
        let least =
            count("dynamicAllocation.minExecutors", "spark.dynamicAllocation.minExecutors")?;
        let initial = count(
            "dynamicAllocation.initialExecutors",
            "spark.dynamicAllocation.initialExecutors",
        )?;
        Ok(stated.max(least).max(initial).unwrap_or(0) as usize)
    }

    /// The role's memory request in bytes, including the overhead.
    fn memory(&self) -> Result<u64, String> {
        let size = |path, key, unit| self.parse(path, key, |text| bytes(text, unit));
        let factor = |path, key| self.parse(path, key, |text| text.parse::<f64>().ok());
        let file = text(&self.application["mainApplicationFile"]).unwrap_or_default();
        let is_python = file.ends_with(".py");
        let heap = size("*.memory", "spark.*.memory", MEBIBYTE)?.unwrap_or(1 << 30);
        let factor = factor("", "spark.*.memoryOverheadFactor")?
            .or(factor("memoryOverheadFactor", "spark.kubernetes.memoryOverheadFactor")?)
            .unwrap_or(if is_python || file.ends_with(".R") { 0.4 } else { 0.1 });
        let usual = (((heap / MEBIBYTE) as f64 * factor) as u64)
            .saturating_mul(MEBIBYTE)
            .max(LEAST_OVERHEAD);
        let mut parts = vec![
            heap,
            size("*.memoryOverhead", "spark.*.memoryOverhead", MEBIBYTE)?.unwrap_or(usual),
        ];
        if self.name == "executor" {
            let is_off_heap =
                self.setting("", "spark.memory.offHeap.enabled").as_deref() == Some("true");
            parts.extend(size("", "spark.memory.offHeap.size", 1)?.filter(|_| is_off_heap));
            parts
                .extend(size("", "spark.executor.pyspark.memory", MEBIBYTE)?.filter(|_| is_python));
        }
        Ok(parts.into_iter().map(|part| part / MEBIBYTE * MEBIBYTE).fold(0, u64::saturating_add))
    }

    /// Sets the requests of Spark's own container, and keeps what else a template asks for there.
    fn size(&self, pods: &mut Pods) -> Result<(), String> {
        let mut containers = items(&pods.template["spec"]["containers"]).to_vec();
        let own = containers
            .iter()
            .position(|one| one["name"] == format!("spark-kubernetes-{}", self.name));
        let mut main =
            if containers.is_empty() { Value::Null } else { containers.remove(own.unwrap_or(0)) };
        let stated = |field| main["resources"][field].as_object().cloned().unwrap_or_default();
        let [mut requests, mut limits] = ["requests", "limits"].map(stated);
        let cores = self
            .setting("*.coreRequest", "spark.kubernetes.*.request.cores")
            .or(self.setting("*.cores", "spark.*.cores"));
        requests.insert("cpu".into(), cores.unwrap_or("1".into()).into());
        requests.insert("memory".into(), self.memory()?.to_string().into());
        let of_vendor =
            self.setting("", "spark.*.resource.gpu.vendor").map(|vendor| format!("{vendor}/gpu"));
        let gpus = self.setting("*.gpu.quantity", "spark.*.resource.gpu.amount");
        limits.extend(self.setting("*.gpu.name", "").or(of_vendor).zip(gpus.map(Value::from)));
        if !main.is_object() {
            main = json!({});
        }
        main["resources"] = json!({"requests": requests, "limits": limits});
        pods.template["spec"]["containers"] = [main].into_iter().chain(containers).collect();
        Ok(())
    }

    /// Applies the labels, annotations and spec fields that Spark and the operator's webhook add to a pod.
    fn customise(&self, pods: &mut Pods) {
        let (spec, own) = (self.application, &self.application[self.name]);
        entries(&own["annotations"]).for_each(|(key, value)| pods.annotate(key, value));
        for prefix in ["spark.kubernetes.".into(), format!("spark.kubernetes.{}.", self.name)] {
            for (key, value) in entries(&spec["sparkConf"])
                .filter_map(|(key, value)| Some((key.strip_prefix(&prefix)?, value)))
            {
                key.strip_prefix("node.selector.")
                    .into_iter()
                    .for_each(|key| pods.select_nodes(key, value));
                key.strip_prefix("label.").into_iter().for_each(|key| pods.label(key, value));
                key.strip_prefix("annotation.")
                    .into_iter()
                    .for_each(|key| pods.annotate(key, value));
                pods.set("schedulerName", (key == "scheduler.name").then_some(value));
            }
        }
        entries(&spec["nodeSelector"])
            .chain(entries(&own["nodeSelector"]))
            .for_each(|(key, value)| pods.select_nodes(key, value));
        pods.set("schedulerName", text(&spec["batchScheduler"]).or(text(&own["schedulerName"])));
        pods.set("priorityClassName", text(&own["priorityClassName"]));
        for field in ["affinity", "hostNetwork"].into_iter().filter(|field| !own[field].is_null()) {
            pods.template["spec"][field] = own[field].clone();
        }
        for (field, stated) in [
            ("tolerations", "tolerations"),
            ("containers", "sidecars"),
            ("initContainers", "initContainers"),
        ] {
            pods.append(field, items(&own[stated]).to_vec());
        }
        let is_mounted = |volume: &&Value| {
            items(&own["volumeMounts"]).iter().any(|mount| mount["name"] == volume["name"])
        };
        pods.append("volumes", items(&spec["volumes"]).iter().filter(is_mounted).cloned());
    }
}

fn entries(map: &Value) -> impl Iterator<Item = (&str, &str)> {
    map.as_object()
        .into_iter()
        .flatten()
        .filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)))
}

/// A size as the JVM writes it, such as `512m` or `4g`. `unit` is that of a bare number.
fn bytes(text: &str, unit: u64) -> Option<u64> {
    let text = text.to_lowercase();
    let (number, suffix) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let power = ["", "k", "m", "g", "t", "p"]
        .iter()
        .position(|&one| one == suffix.strip_suffix('b').unwrap_or(suffix))?;
    number.parse::<u64>().ok()?.checked_mul(if suffix.is_empty() {
        unit
    } else {
        1 << (10 * power)
    })
}
