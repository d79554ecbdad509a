//! The device that comes closest to serving a request.

use cache::DeviceClaims;
use model::{ClaimSpec, DeviceFlaw, DeviceMiss, DeviceRequest};

use super::{Allocator, barring_taint, share_of};

impl Allocator<'_> {
    /// The device that comes closest to serving the first request of a claim that too few devices could serve.
    pub fn nearest(&self, spec: &ClaimSpec, claims: &DeviceClaims) -> Option<DeviceMiss> {
        let is_unserved =
            |all: &&Vec<DeviceRequest>| all.iter().all(|one| self.offers(one, &mut None).is_none());
        let misses = spec.requests.iter().find(is_unserved)?.iter().flat_map(|request| {
            self.order.iter().filter_map(move |&at| {
                let (flaw, device) =
                    (self.flaw(at, request, claims)?, self.stock.items[at].device.id.clone());
                Some(DeviceMiss { request: request.name.clone(), device, flaw })
            })
        });
        misses.reduce(|first, other| if other.flaw > first.flaw { other } else { first })
    }

    fn flaw(
        &self,
        at: usize,
        request: &DeviceRequest,
        claims: &DeviceClaims,
    ) -> Option<DeviceFlaw> {
        let (device, class) =
            (self.stock.items[at].device, self.inventory.classes().get(&request.class)?);
        for (is_own, selectors) in [(false, &class.selectors), (true, &request.selectors)] {
            for (place, selector) in selectors.iter().enumerate() {
                let (verdict, expression) =
                    (selector.0.matches(device), selector.0.expression().clone());
                if verdict != Ok(true) {
                    return Some(DeviceFlaw::Selector {
                        is_own,
                        place,
                        expression,
                        error: verdict.err(),
                    });
                }
            }
        }
        let Some(share) = share_of(device, request) else { return Some(DeviceFlaw::TooSmall) };
        let holders =
            || claims.holders(&device.id).iter().take(3).map(|(key, _)| key.clone()).collect();
        (device.is_unsupported.then_some(DeviceFlaw::Unsupported))
            .or_else(|| {
                Some(DeviceFlaw::Taint(barring_taint(self.inventory, device, request)?.key.clone()))
            })
            .or_else(|| (!self.stock.has_counters(at)).then_some(DeviceFlaw::Counters))
            .or_else(|| {
                (!self.stock.has_room(at, share.as_ref())).then(|| DeviceFlaw::InUse(holders()))
            })
    }
}
