//! No input panics a parser, nor the planner behind it: seeded damage to a good sample of each kind.

use cache::Cache;
use fastrand::Rng;
use informers::Reader;

use serde_json::Value;

use crate::apiserver::snapshot::Context;
use crate::cli::simulation::trace::Trace;
use crate::cli::simulation::{Contestant, Entrant, Runtimes, Scenario};

const ODD: [&str; 22] = [
    "",
    "\n",
    "null",
    "[]",
    "{}",
    "-1",
    "0",
    "1e400",
    "9223372036854775807",
    "-9223372036854775808",
    "4294967295",
    "\"",
    "'",
    ": ",
    "- ",
    "&a ",
    "*a",
    "é",
    "\t",
    ",",
    "true",
    "\n---\n",
];

fn damaged(rng: &mut Rng, sample: &str) -> String {
    let mut words: Vec<&str> = sample.split_inclusive([' ', '\n', ',', ':']).collect();
    for _ in 0..rng.usize(1..4) {
        let (at, other) = (rng.usize(..words.len()), rng.usize(..words.len()));
        match rng.u8(..4) {
            0 => words.swap(at, other),
            1 => words.insert(at, ODD[rng.usize(..ODD.len())]),
            // The separator stays, so that the value alone is odd.
            _ => {
                _ = words.splice(
                    at..=at,
                    [
                        ODD[rng.usize(..ODD.len())],
                        words[at].trim_start_matches(|c| !" \n,:".contains(c)),
                    ],
                )
            }
        }
    }
    words.concat()
}

/// Feeds damaged copies of a sample to a parser. Some must be accepted and some refused, or the damage tests little.
fn check(sample: &str, tries: u64, accepts: impl Fn(&str) -> bool) {
    assert!(accepts(sample));
    let accepted = (0..tries)
        .filter(|&seed| accepts(&damaged(&mut Rng::with_seed(seed), sample)))
        .count() as u64;
    assert!((tries / 50..tries).contains(&accepted), "{accepted} of {tries}");
}

fn plans(text: &str) -> bool {
    let mut reader = Reader::new("default");
    let is_read = reader.read("fuzz", text.as_bytes()).is_ok();
    let Ok(context) = reader.snapshot().map_or(Ok(Context::default()), Context::decode) else {
        return false;
    };
    let mut cache: Cache =
        reader.finish(&["weir".into(), "batch".into()]).changes.into_iter().collect();
    cache.memory = context.memory;
    let now = jiff::Timestamp::from_second(context.time).unwrap();
    context
        .history
        .iter()
        .for_each(|(node, record)| cache.set_backoff(node, record.node_backoff(now)));
    planner::plan(&cache, &context.settings.policy().unwrap_or_default(), context.time);
    is_read
}

#[test]
fn objects_and_snapshots() {
    let yaml = [
        include_str!("../../examples/waiting.yaml"),
        include_str!("../../examples/gangs/job.yaml"),
        include_str!("../../examples/gangs/volcano.yaml"),
    ]
    .join("---\n");
    check(&yaml, 600, plans);
    check(
        &format!(
            "{:#}",
            Value::from(serde_saphyr::from_str_multiple::<Value, Vec<_>>(&yaml).unwrap())
        )
        .replace("  ", ""),
        600,
        plans,
    );
    check(include_str!("../tests/formats/snapshot-v1.json"), 2000, plans);
}

#[test]
fn configs() {
    check(include_str!("../tests/formats/config-v1-sharing.yaml"), 1500, |text| {
        crate::config::parse(text).is_ok()
    });
}

#[test]
fn tables() {
    let plain = "name,arrival,runtime,pods,minimum,cpu,memory,gpus,model,queue,priority\na,0,1h,3,2,1,1Gi,2,T4,x,0\nb,90,60,1,1,2,2Gi,4,,y,5\n";
    let alibaba = "name,cpu_milli,memory_mib,num_gpu,gpu_spec,creation_time,deletion_time,scheduled_time\na,1000,512,1,T4,0,70,10\n";
    let swf = "; MaxNodes: 4\n1 0 -1 60 9 -1 -1 -1 -1 -1 1 3 1 2 0 -1 -1 -1\n";
    let sacct = "JobID|JobName|Submit|Elapsed|AllocTRES\n7|a|2026-01-01T00:00:00|1-00:10:00|cpu=2,mem=1G,node=2\n";
    for jobs in [plain, alibaba, swf, sacct] {
        check(jobs, 1000, |text| {
            let mut trace = Trace::default();
            let is_read = trace
                .read("name,cpu,memory,gpus,model\nn,8,8Gi,4,T4")
                .and_then(|()| trace.read(text))
                .and_then(|()| trace.add_logged_jobs(&[]))
                .is_ok();
            Scenario::new(trace.changes, 1.0, None).replay(
                &Contestant {
                    name: String::new(),
                    entrant: Entrant::Weir(Box::default()),
                    runtimes: Runtimes::Unknown,
                },
                |_| {},
            );
            is_read
        });
    }
}

/// Expanding a manifest edits its JSON, which must hold up whatever shape each field has.
#[test]
fn manifests_with_a_field_of_the_wrong_type() {
    fn pointers(value: &Value, at: String, all: &mut Vec<String>) {
        let fields = value
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, one)| (name.replace('/', "~1"), one));
        let items = value
            .as_array()
            .into_iter()
            .flatten()
            .enumerate()
            .map(|(index, one)| (index.to_string(), one));
        fields.chain(items).for_each(|(name, one)| pointers(one, format!("{at}/{name}"), all));
        all.push(at);
    }
    let samples = [
        include_str!("../../examples/operators.yaml"),
        include_str!("../../examples/gangs/job.yaml"),
    ];
    let defaults = "{kind: LimitRange, metadata: {name: l}, spec: {limits: [{type: Container, default: {cpu: 1}}]}}";
    let (mut accepted, mut refused) = (0, 0);
    for manifest in
        serde_saphyr::from_str_multiple::<Value, Vec<_>>(&samples.join("---\n")).unwrap()
    {
        let mut all = Vec::new();
        pointers(&manifest, String::new(), &mut all);
        for (pointer, odd) in
            all.iter().flat_map(|one| ["null", "7", "\"x\"", "[7]", "{}"].map(|odd| (one, odd)))
        {
            let mut manifest = manifest.clone();
            *manifest.pointer_mut(pointer).unwrap() = odd.parse().unwrap();
            let is_read = plans(&format!("{defaults}\n---\n{manifest}"));
            *if is_read { &mut accepted } else { &mut refused } += 1;
        }
    }
    assert!(accepted > 100 && refused > 100, "{accepted} and {refused}");
}
