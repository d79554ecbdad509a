//! A sample of the placed pods that use shareable devices. It stands in for future pods, whose requests are unknown.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cache::Cache;
use model::{DeviceClass, NodeRules, Text};

use crate::index::Index;
use crate::index::nodes::UNOFFERED;
use crate::index::room::Need;

const MOST_SHAPES: usize = 64;

/// The placed pods that use the commonest class of shareable devices.
pub struct Mix<'a> {
    /// The resource that counts the devices of the class.
    pub resource: Text,
    pub by_rules: BTreeMap<&'a NodeRules, Vec<Sample>>,
    pub pods: f64,
    /// By column, what the pods need of other resources for each thousandth of a device.
    pub ratios: Vec<(usize, f64)>,
}

pub struct Sample {
    pub pods: f64,
    /// What one pod requests of the devices, in thousandths of a device.
    pub devices: u64,
    pub others: Vec<Need>,
}

impl<'a> Mix<'a> {
    /// Samples the placed pods. `None` unless some use shareable devices.
    pub fn new(cache: &Cache, index: &'a Index) -> Option<Self> {
        let (nodes, shapes) = (&index.nodes, &index.running.device_shapes);
        let kinds = cache.devices().inventory.kinds().filter(|kind| kind.capacity.is_some());
        let resources =
            kinds.flat_map(|kind| &kind.classes).map(|class| DeviceClass::resource(class));
        let resource = resources.max_by_key(|name| cache.used().get(name))?;
        let mut common =
            Vec::from_iter(shapes.iter().filter(|(shape, _)| shape.requests.get(&resource) > 0));
        // Among equally common shapes, a sample at even strides stands for the rest.
        let stride = common.len().div_ceil(MOST_SHAPES).max(1);
        let mut order = 0..;
        common
            .sort_by_cached_key(|&(_, &pods)| (Reverse(pods), order.next().map(|at| at % stride)));

        let (mut by_rules, mut sums) =
            (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<usize, f64>::new());
        let (mut all_pods, mut all_devices) = (0.0, 0.0);
        for (shape, &pods) in common.into_iter().take(MOST_SHAPES) {
            let (pods, devices, mut others) =
                (f64::from(pods), shape.requests.get(&resource), nodes.needs(&shape.requests));
            others.retain(|&(column, _)| column != UNOFFERED && !nodes.resources[column].is_device);
            others.iter().for_each(|&(column, amount)| {
                *sums.entry(column).or_default() += pods * amount as f64
            });
            (all_pods, all_devices) = (all_pods + pods, all_devices + pods * devices as f64);
            by_rules.entry(&shape.node_rules).or_default().push(Sample { pods, devices, others });
        }
        let ratios = sums.into_iter().map(|(column, sum)| (column, sum / all_devices)).collect();
        (all_pods > 0.0).then_some(Self { resource, by_rules, pods: all_pods, ratios })
    }
}
