//! Finds devices for the claims of one pod among those that one node can reach.
//!
//! This file says which devices could serve a request. `search` combines those into allocations, and `miss` says
//! why one could not.

mod miss;
mod search;

use std::borrow::Cow;
use std::sync::Arc;

use cache::{DeviceNeed, Inventory, PoolDevice, Stock};
use model::{
    Allocated, Allocation, Cause, ClaimSpec, Device, DeviceClass, DeviceRequest, DeviceSelector,
    Node, NodeTerm, Operator, Reach, Requirement, Selector, Share, Taint, Text,
};

use super::node::taints::is_tolerated;
use crate::budget::Budget;
use crate::collections::sorted;

/// What a look at one device costs of the budget.
const STEPS_PER_DEVICE: usize = 20;

pub struct Allocator<'a> {
    pub inventory: &'a Inventory,
    pub node: &'a Node,
    pub stock: Stock<'a>,
    /// The indices of the stock's items that the node reaches, in the order in which they are given out.
    pub order: Vec<usize>,
    /// Whether the alternatives of a request are tried from the last to the first.
    pub is_frugal: bool,
    pub budget: &'a Budget,
}

/// An item of the stock, with the share that a request would have of it.
type Offer = (usize, Option<Share>);

/// One alternative of a request, with the offers that it could take.
struct Choice<'s> {
    claim: usize,
    request: &'s DeviceRequest,
    /// The request's index among its alternatives.
    rank: usize,
    offers: Vec<Offer>,
    count: usize,
}

/// One device for one request.
pub struct Pick<'a, 's> {
    /// The index of the request's claim among the pod's claims.
    pub claim: usize,
    pub request: &'s DeviceRequest,
    /// The request's index among its alternatives.
    pub rank: usize,
    pub device: &'a PoolDevice,
    pub share: Option<Share>,
}

impl<'a> Allocator<'a> {
    pub fn new(
        inventory: &'a Inventory,
        node: &'a Node,
        stock: Stock<'a>,
        budget: &'a Budget,
    ) -> Self {
        let order = (0..stock.items.len())
            .filter(|&at| stock.items[at].device.reach.includes(node))
            .collect();
        Self { inventory, node, stock, order, is_frugal: false, budget }
    }

    /// Picks the devices for all claims of a pod, or says why there are none.
    pub fn allocate<'s>(&mut self, claims: &[&'s ClaimSpec]) -> Result<Vec<Pick<'a, 's>>, Cause> {
        let mut requests = Vec::new();
        for (claim, spec) in claims.iter().enumerate() {
            for alternatives in &spec.requests {
                let (mut choices, mut error) = (Vec::new(), None);
                for (rank, request) in alternatives.iter().enumerate() {
                    let found = self.offers(request, &mut error);
                    choices.extend(found.map(|(offers, count)| Choice {
                        claim,
                        request,
                        rank,
                        offers,
                        count,
                    }));
                }
                if choices.is_empty() {
                    let name = alternatives.first().map(DeviceRequest::parent).unwrap_or_default();
                    return Err(error.map_or(Cause::NoDevices(name.into()), Cause::SelectorError));
                }
                if self.is_frugal {
                    choices.reverse();
                }
                requests.push(choices);
            }
        }
        search::run(&mut self.stock, claims, &requests, self.budget).ok_or(Cause::DeviceCombination)
    }

    /// At most how many such claims could be served.
    pub fn copies(&self, spec: &ClaimSpec) -> u64 {
        let of_offer = |(at, share): &Offer| {
            share.as_ref().map_or(1, |share| self.stock.items[*at].copies(share))
        };
        let of_one = |request: &DeviceRequest| match self.offers(request, &mut None) {
            Some(_) if request.is_admin => u64::from(u32::MAX),
            Some((offers, count)) => offers.iter().map(of_offer).sum::<u64>() / count as u64,
            None => 0,
        };
        spec.requests.iter().map(|all| all.iter().map(of_one).sum()).min().unwrap_or(u64::MAX)
    }

    /// The offers that could serve a request, and how many of them it takes. `None` if there are too few. A device on
    /// which a selector fails is skipped, and the first such message is kept in `error`.
    fn offers(
        &self,
        request: &DeviceRequest,
        error: &mut Option<Text>,
    ) -> Option<(Vec<Offer>, usize)> {
        self.budget.spend(STEPS_PER_DEVICE * self.order.len());
        let mut offers = Vec::new();
        for &at in &self.order {
            let device = self.stock.items[at].device;
            let Some(share) =
                device.kind.is_of(&request.class).then(|| share_of(device, request)).flatten()
            else {
                continue;
            };
            let is_available = (request.is_admin || self.stock.has_room(at, share.as_ref()))
                && !device.is_unsupported
                && barring_taint(self.inventory, device, request).is_none();
            if !is_available && request.count.is_some() {
                continue;
            }
            match DeviceSelector::all_match(&request.selectors, device) {
                Ok(true) if is_available => offers.push((at, share)),
                Ok(true) => return None,
                Ok(false) => {}
                Err(words) => _ = error.get_or_insert(words),
            }
        }
        let count = request
            .count
            .or_else(|| self.inventory.is_complete(self.node).then_some(offers.len()))?;
        (1..=offers.len()).contains(&count).then_some((offers, count))
    }
}

pub fn barring_taint<'a>(
    inventory: &'a Inventory,
    device: &'a Device,
    request: &DeviceRequest,
) -> Option<&'a Taint> {
    inventory.taints(device).find(|taint| !is_tolerated(taint, &request.tolerations))
}

/// What a request would have of a device: a share, or else the whole. `None` if it is too small.
pub fn share_of(device: &Device, request: &DeviceRequest) -> Option<Option<Share>> {
    if device.is_shareable && !request.is_admin {
        return device.capacity.share(request).map(Some);
    }
    device.capacity.cover(request).then_some(None)
}

impl Pick<'_, '_> {
    pub fn result(&self) -> Allocated {
        let Self { request, device, share, .. } = self;
        Allocated {
            request: request.name.clone(),
            device: device.id.clone(),
            is_admin: request.is_admin,
            share: share.clone(),
            conditions: device.conditions.clone(),
        }
    }
}

/// The allocation that the picks of one claim make.
pub fn allocation(picks: &[Pick<'_, '_>], node: &Node) -> Allocation {
    let nodes = common_reach(picks.iter().map(|pick| &**pick.device), node);
    Allocation {
        devices: picks.iter().map(Pick::result).collect(),
        nodes: nodes.map(|term| Arc::from([term])),
    }
}

pub fn only(node: &Node) -> NodeTerm {
    let (key, values) = (NodeTerm::NAME_FIELD.into(), vec![node.name.clone()]);
    NodeTerm {
        fields: vec![Requirement { key, operator: Operator::In, values }],
        ..NodeTerm::default()
    }
}

/// The nodes that can reach all of `devices`. `None` stands for all nodes.
fn common_reach<'d>(devices: impl Iterator<Item = &'d Device>, node: &Node) -> Option<NodeTerm> {
    let (mut labels, mut fields) = (Vec::new(), Vec::new());
    for device in devices {
        match &device.reach {
            Reach::Nodes(term) if !device.binds_to_node => {
                labels.extend(term.labels.0.iter().cloned());
                fields.extend(term.fields.iter().cloned());
            }
            Reach::All if !device.binds_to_node => {}
            _ => return Some(only(node)),
        }
    }
    let term = NodeTerm { labels: Selector(sorted(labels)), fields: sorted(fields) };
    (term != NodeTerm::default()).then_some(term)
}

/// The spec of a claim that no other pod names. `None` for any other claim, and if it needs no devices on this node.
pub fn own_spec<'c>(need: &'c DeviceNeed, node: &Node) -> Option<Cow<'c, ClaimSpec>> {
    let is_backed = |all: &&Vec<DeviceRequest>| {
        let mut names = all.iter().filter_map(|one| one.resource.as_ref());
        names.all(|name| {
            name.starts_with(DeviceClass::IMPLICIT_PREFIX)
                || node.allocatable.get(name) == 0
                || node.backed.contains(name)
        })
    };
    match need {
        DeviceNeed::Unshared(spec) => Some(Cow::Borrowed(spec)),
        DeviceNeed::Extended(spec) if spec.requests.iter().all(|all| is_backed(&all)) => {
            Some(Cow::Borrowed(spec))
        }
        DeviceNeed::Extended(spec) => {
            let requests = Vec::from_iter(spec.requests.iter().filter(is_backed).cloned());
            (!requests.is_empty())
                .then(|| Cow::Owned(ClaimSpec { requests, ..ClaimSpec::default() }))
        }
        DeviceNeed::Named(_) | DeviceNeed::Blocked(_) => None,
    }
}
