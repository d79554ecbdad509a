//! The resource claims that the claim controller would make from templates.

use std::collections::BTreeMap;
use std::sync::Arc;

use model::{Change, ClaimSource, DeviceChange, DeviceClaim, Text};

use super::{Entry, Reader};
use crate::decode::{Kind, Template};

impl Reader {
    /// Creates the claims of pending pods, and of the pods that a replay submits, from the templates in the files.
    pub(super) fn make_up_claims(&mut self) {
        let kind = Text::from(format!("{}.{}", Template::KIND, Template::GROUP));
        let templates = self.objects.extract_if(.., |(other, _), _| *other == kind);
        let templates = BTreeMap::from_iter(templates.map(|((_, key), entry)| (key, entry.change)));
        let mut made = Vec::new();
        let pods = self.objects.values_mut().filter_map(|Entry { change, .. }| match change {
            Change::Pod(pod) => Some(pod),
            _ => None,
        });
        for pod in pods.chain(self.history.iter_mut().flat_map(|all| all.values_mut())) {
            let devices = pod.devices.iter_mut().filter(|_| pod.node.is_none());
            for claim in devices.flat_map(|devices| &mut Arc::make_mut(devices).claims) {
                let (None, ClaimSource::Template(name)) = (&claim.key, &claim.source) else {
                    continue;
                };
                let template = templates.get(&*format!("{}/{name}", pod.namespace));
                let Some(Change::Device(_, DeviceChange::Claim(Some(template)))) = template else {
                    continue;
                };
                let key = claim
                    .key
                    .insert(format!("{}/{}-{}", pod.namespace, pod.name, claim.name).into());
                let new = DeviceClaim { controller: Some(pod.uid.clone()), ..template.clone() };
                let change = Change::Device(key.clone(), DeviceChange::Claim(Some(new)));
                made.push((
                    (kind.clone(), key.clone()),
                    Entry { change, position: 0, priority_class: None, unadmitted: None },
                ));
            }
        }
        self.objects.extend(made);
    }
}
