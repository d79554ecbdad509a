//! The cheapest way to make room for one pod on one node.

use std::cmp::Reverse;

use super::{Leavers, Price, Search};
use crate::board::{Board, Guest, Resident};

/// Who is asked to leave first: by priority or end, those that take no others along, the youngest.
type Order = (i64, bool, u64);

impl<'a, L: Leavers<'a>> Search<'_, 'a, L> {
    pub(super) fn candidates(
        &self,
        board: &mut Board<'a>,
        node: usize,
    ) -> Vec<(Order, Resident<'a>)> {
        let residents = board.round.nodes[node].1.residents();
        board.effort += residents.len();
        let present = residents.filter(|pod| !board.stage().gone.contains(&pod.uid));
        let candidates = present.filter_map(|pod| {
            let price = self.leavers.price(pod)?;
            let is_grave = price.leaders > 0 || self.leavers.takes_others(board, pod);
            Some(((price.worst, is_grave, price.seconds_lost), (pod, Some(node))))
        });
        candidates.collect()
    }

    /// Leaves the board as it was.
    pub(super) fn on_node(
        &self,
        board: &mut Board<'a>,
        guest: Guest,
        node: usize,
    ) -> Option<(Price, Vec<Resident<'a>>)> {
        let (round, requests) = (board.round, &board.round.classes[guest.class].key.shape.requests);
        round.penalty(guest.class, node)?;
        if board.admits(guest, node) {
            return Some((Price::FREE, Vec::new()));
        }
        if requests.iter().any(|(name, amount)| amount > round.nodes[node].0.allocatable.get(name))
        {
            return None;
        }
        let mut candidates = self.candidates(board, node);
        let mut lacks = Vec::new();
        for ((name, _), &(at, need)) in requests.iter().zip(&round.classes[guest.class].needs) {
            let lack = need.saturating_sub(board.free(node, at));
            let held =
                candidates.iter().map(|(_, (pod, _))| u128::from(pod.shape.requests.get(name)));
            if lack > 0 && held.sum::<u128>() < lack.into() {
                return None;
            }
            lacks.extend((lack > 0).then_some((name, lack)));
        }

        candidates.sort_by_key(|(order, _)| *order);
        let cheapest = self.in_order(board, guest, node, &candidates);
        if cheapest.as_ref().is_some_and(|(price, _)| price.pods <= 1) {
            return cheapest;
        }
        // One large pod may do instead of several small ones.
        let before: Vec<_> = candidates.iter().map(|(_, (pod, _))| &pod.uid).collect();
        candidates.sort_by_cached_key(|&((worst, is_grave, _), (pod, _))| {
            let covered = lacks.iter().map(|&(name, lack)| {
                (pod.shape.requests.get(name).min(lack) as f64 / lack as f64 * 1e6) as u64
            });
            let ceiling = cheapest.as_ref().map_or(i64::MIN, |(price, _)| price.worst);
            (worst.max(ceiling), is_grave, Reverse(covered.sum::<u64>()))
        });
        let is_new = candidates.iter().map(|(_, (pod, _))| &pod.uid).ne(before);
        let largest = is_new.then(|| self.in_order(board, guest, node, &candidates)).flatten();
        cheapest.into_iter().chain(largest).min_by_key(|(price, _)| *price)
    }

    /// Removes candidates until the guest fits, then spares those that it can, the dearest first.
    fn in_order(
        &self,
        board: &mut Board<'a>,
        guest: Guest,
        node: usize,
        candidates: &[(Order, Resident<'a>)],
    ) -> Option<(Price, Vec<Resident<'a>>)> {
        let (demand, mark) = (&board.round.classes[guest.class], board.mark());
        let needs = || demand.key.shape.requests.iter().map(|(name, _)| name).zip(&demand.needs);
        let mut removals = Vec::new();
        let fits = candidates.iter().any(|&(_, resident)| {
            let mut lacking =
                needs().filter(|(_, (at, need))| board.free(node, *at) < *need).peekable();
            let is_of_use = lacking.peek().is_none()
                || !demand.is_plain()
                || lacking.any(|(name, _)| resident.0.shape.requests.get(name) > 0);
            if is_of_use && self.remove(board, resident) {
                removals.push(resident);
            }
            is_of_use && board.admits(guest, node)
        });
        for index in (0..removals.len().saturating_sub(1)).rev().filter(|_| fits) {
            let requests = &removals[index].0.shape.requests;
            if needs().any(|(name, &(at, need))| board.free(node, at) - need < requests.get(name)) {
                continue;
            }
            let mut fewer = removals.clone();
            fewer.remove(index);
            board.rollback(mark);
            if fewer.iter().all(|&resident| self.remove(board, resident))
                && board.admits(guest, node)
            {
                removals = fewer;
            } else {
                board.rollback(mark);
                removals.iter().for_each(|&resident| _ = self.remove(board, resident));
            }
        }
        let price = self.price(board, mark);
        board.rollback(mark);
        fits.then_some((price, removals))
    }
}
