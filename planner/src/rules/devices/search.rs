//! Combines offers so that every request is served and every constraint holds.
//!
//! It counts first, and then searches depth first. Of devices that no request or constraint can tell apart, it
//! tries only one at each step. A search that takes too long counts as a failure.

use cache::Stock;
use model::{Allocation, Attribute, ClaimSpec, DeviceConstraint};

use super::{Choice, Offer, Pick};
use crate::budget::Budget;
use crate::collections::sorted;

const MOST_TRIES: usize = 4096;

struct Search<'r, 'a, 's> {
    stock: &'r mut Stock<'a>,
    claims: &'r [&'s ClaimSpec],
    /// For each request, its choices in the order in which they are tried.
    requests: &'r [Vec<Choice<'s>>],
    /// The offers taken so far, each with the choice that took it.
    taken: Vec<(&'r Choice<'s>, &'r Offer)>,
    tries: usize,
}

/// Searches for devices that serve all requests. Those that it finds stay counted in the stock.
pub fn run<'a, 's>(
    stock: &mut Stock<'a>,
    claims: &[&'s ClaimSpec],
    requests: &[Vec<Choice<'s>>],
    budget: &Budget,
) -> Option<Vec<Pick<'a, 's>>> {
    let mut search = Search { stock, claims, requests, taken: Vec::new(), tries: 0 };
    let is_found = (requests.len() < 2 || has_enough(requests)) && search.serve(0);
    budget.spend(search.tries);
    let picks = search.taken.iter().map(|&(&Choice { claim, request, rank, .. }, (at, share))| {
        Pick { claim, request, rank, device: search.stock.items[*at].device, share: share.clone() }
    });
    is_found.then(|| picks.collect())
}

/// Whether the requests for whole devices together ask for no more than they could take.
fn has_enough(requests: &[Vec<Choice<'_>>]) -> bool {
    let is_exclusive = |one: &Choice<'_>| {
        !one.request.is_admin && one.offers.iter().all(|offer| offer.1.is_none())
    };
    let exclusive = || requests.iter().filter(|choices| choices.iter().all(is_exclusive));
    let least: usize =
        exclusive().filter_map(|choices| choices.iter().map(|one| one.count).min()).sum();
    least <= sorted(exclusive().flatten().flat_map(|one| &one.offers)).len()
}

impl<'r, 's> Search<'r, '_, 's> {
    /// Serves this request and those after it.
    fn serve(&mut self, request: usize) -> bool {
        let Some(choices) = self.requests.get(request) else { return true };
        choices.iter().any(|choice| self.take(request, choice, &choice.offers, choice.count))
    }

    /// Takes so many more out of some offers, and then serves the later requests.
    fn take(
        &mut self,
        request: usize,
        choice: &'r Choice<'s>,
        offers: &'r [Offer],
        count: usize,
    ) -> bool {
        if count == 0 {
            return self.serve(request + 1);
        }
        let mut failed = Vec::new();
        for (at, offer) in offers.iter().enumerate().take((offers.len() + 1).saturating_sub(count))
        {
            if !self.allows(choice, offer)
                || failed.iter().any(|&other| self.are_alike(offer.0, other))
            {
                continue;
            }
            self.tries += 1;
            self.taken.push((choice, offer));
            self.count(choice, offer, true);
            if self.take(request, choice, &offers[at + 1..], count - 1) {
                return true;
            }
            self.count(choice, offer, false);
            self.taken.pop();
            failed.push(offer.0);
            if self.tries > MOST_TRIES {
                break;
            }
        }
        false
    }

    fn count(&mut self, choice: &Choice<'_>, (at, share): &Offer, is_coming: bool) {
        if !choice.request.is_admin {
            self.stock.count(*at, share.as_ref(), is_coming);
        }
    }

    fn allows(&self, choice: &Choice<'_>, (at, share): &Offer) -> bool {
        let own = || self.taken.iter().filter(|(other, _)| other.claim == choice.claim);
        let constraints = self.claims[choice.claim].constraints.iter();
        let holds = |constraint: &DeviceConstraint| {
            let value = self.value(*at, constraint);
            let mut bound = own().filter(|(other, _)| other.request.is_among(&constraint.requests));
            value.is_some()
                && bound.all(|(_, other)| {
                    (self.value(other.0, constraint) != value) == constraint.is_distinct
                })
        };
        own().count() < Allocation::MOST_DEVICES
            && (choice.request.is_admin || self.stock.has_room(*at, share.as_ref()))
            // Not even admin access gives one claim a whole device twice.
            && (share.is_some() || own().all(|(_, other)| other.0 != *at))
            && constraints.filter(|one| choice.request.is_among(&one.requests)).all(holds)
    }

    fn are_alike(&self, a: usize, b: usize) -> bool {
        let has = |choice: &Choice<'_>, at| choice.offers.iter().any(|offer| offer.0 == at);
        let mut constraints = self.claims.iter().flat_map(|spec| &spec.constraints);
        self.stock.items[a].is_like(&self.stock.items[b])
            && self.requests.iter().flatten().all(|choice| has(choice, a) == has(choice, b))
            && constraints.all(|one| self.value(a, one) == self.value(b, one))
    }

    fn value(&self, at: usize, constraint: &DeviceConstraint) -> Option<&Attribute> {
        self.stock.items[at].device.attributes.get(&constraint.attribute)
    }
}
