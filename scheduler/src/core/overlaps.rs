//! Reports devices that are given out twice. Nothing in Kubernetes arbitrates between two schedulers there.

use model::{DeviceId, Notice};
use tracing::warn;

use super::subject::Subject;
use super::{Core, Measurement, Time};

impl Core {
    pub(super) fn report_overlap(&mut self, device: &DeviceId, now: Time) {
        let (claims, mut notices) = (&self.cache.devices().claims, Vec::new());
        let holders = Vec::from_iter(claims.holders(device).iter().map(|(claim, _)| claim));
        warn!(%device, claims = ?holders, "a device is allocated beyond what it can serve");
        for claim in holders {
            let notice =
                Notice::DeviceOverlap { device: device.to_string().into(), claim: claim.clone() };
            let pods = claims.placed_users(claim).filter_map(|uid| self.cache.pod(uid));
            notices.extend(pods.map(|(pod, _)| (Subject::pod(pod), notice.clone())));
        }
        notices.into_iter().for_each(|(subject, notice)| self.tell(subject, notice, now));
        self.measure([Measurement::DeviceOverlap]);
    }
}
