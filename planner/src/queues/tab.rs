//! How much of each quota is in use.

use model::{Node, Pod, Quota, Resources};

use super::{QueueId, Queues};

/// By quota.
#[derive(Clone)]
pub struct Tab(Vec<i128>);

#[derive(Clone)]
pub struct Tabs {
    /// Caps count every pod that holds room.
    pub used: Tab,
    /// Guarantees leave out the pods that are leaving.
    pub staying: Tab,
    /// The staying pods that ask not to be preempted.
    pub protected: Tab,
}

impl Tab {
    pub fn empty(queues: &Queues<'_>) -> Self {
        Self(vec![0; queues.quotas.len()])
    }

    pub fn of(&self, quota: usize) -> u128 {
        self.0[quota].max(0) as u128
    }

    /// `times` is negative to take requests out.
    pub fn charge(
        &mut self,
        queues: &Queues<'_>,
        queue: QueueId,
        requests: &Resources,
        node: Option<&Node>,
        times: i128,
    ) {
        for &index in &queues.all[queue].binding {
            let quota = queues.quotas[index].1;
            if quota.counts_on(node) {
                self.0[index] += times * i128::from(requests.get(&quota.resource));
            }
        }
    }

    /// The first cap that some more would exceed.
    pub fn breach(
        &self,
        queues: &Queues<'_>,
        queue: QueueId,
        more: impl Fn(&Quota) -> u64,
    ) -> Option<usize> {
        let is_breached = |&(index, quota, cap): &(usize, &Quota, u64)| {
            let more = u128::from(more(quota));
            more > 0 && self.of(index) + more > cap.into()
        };
        queues.caps(queue).find(is_breached).map(|(index, ..)| index)
    }

    /// Whether a queue's own guarantee covers a job: the job asks for something that is guaranteed,
    /// and the queue is within the guarantee of all such things, with the job `times` more.
    pub fn covers(
        &self,
        queues: &Queues<'_>,
        queue: QueueId,
        asks: impl Fn(&Quota) -> u64,
        times: u128,
    ) -> bool {
        let mut verdicts = queues.all[queue].quotas.clone().filter_map(|index| {
            let quota = queues.quotas[index].1;
            let asked = Some(quota).filter(|quota| quota.guarantee > 0).map_or(0, &asks);
            let is_within = self.of(index) + times * u128::from(asked) <= quota.guarantee.into();
            (asked > 0).then_some(is_within)
        });
        verdicts.next() == Some(true) && verdicts.all(|is_within| is_within)
    }
}

impl Tabs {
    pub fn new(queues: &Queues<'_>) -> Self {
        let empty = Tab::empty(queues);
        let mut tabs = Self { used: empty.clone(), staying: empty.clone(), protected: empty };
        if queues.quotas.is_empty() {
            return tabs;
        }
        for (namespace, name, account) in queues.cluster.accounts().iter() {
            let queue = queues.paying(namespace, name);
            tabs.used.charge(queues, queue, &account.used.resources(), None, 1);
            tabs.staying.charge(queues, queue, &account.staying.resources(), None, 1);
            tabs.protected.charge(queues, queue, &account.protected.resources(), None, 1);
        }
        // The accounts know no nodes, so a quota for some nodes is summed from their pods.
        let local: Vec<_> =
            queues.quotas.iter().filter(|(_, quota)| quota.nodes.is_some()).collect();
        for (node, host) in queues.cluster.nodes().filter(|_| !local.is_empty()) {
            if local.iter().any(|(_, quota)| quota.counts_on(Some(node))) {
                for pod in host.residents() {
                    tabs.count(queues, pod, Some(node), 1);
                    tabs.count(queues, pod, None, -1);
                }
            }
        }
        tabs
    }

    /// Counts a placed pod in or out.
    pub fn count(&mut self, queues: &Queues<'_>, pod: &Pod, node: Option<&Node>, times: i128) {
        let Some(queue) = (!queues.quotas.is_empty()).then(|| queues.paying_for(pod)).flatten()
        else {
            return;
        };
        let stays = !pod.is_leaving();
        let tabs = [
            (&mut self.used, true),
            (&mut self.staying, stays),
            (&mut self.protected, stays && pod.is_protected),
        ];
        for (tab, _) in tabs.into_iter().filter(|(_, counts)| *counts) {
            tab.charge(queues, queue, &pod.shape.requests, node, times);
        }
    }
}
