//! Device selectors: CEL expressions over one `device`, with the functions that Kubernetes adds.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};

use cel::extractors::{Arguments, This};
use cel::objects::Opaque;
use cel::{
    Context, DeclarationError, Env, ExecutionError, Program, RuntimeOptions, Value, extensions,
};
use model::{Attribute, Device, DeviceSelector, Predicate, Text};
use regex::Regex;
use serde::Deserialize;

use super::cel_size;
use crate::decode::Quantity;

/// The longest expression that the API server allows. The server also bounds the cost, but not for one read from a
/// file.
const MOST_BYTES: usize = 10 << 10;
/// The deepest nesting that the parser takes needs more stack than a thread has.
const STACK_BYTES: usize = 64 << 20;
const MOST_ITERATIONS: u64 = 10_000;
const MOST_VERDICTS: usize = 1 << 16;
const MOST_QUOTED: usize = 120;

static ENVIRONMENT: LazyLock<Result<Arc<Env>, DeclarationError>> = LazyLock::new(|| {
    let mut env = Env::stdlib().with_optional_support(true);
    env.set_options(RuntimeOptions::default().with_max_iterations(MOST_ITERATIONS));
    env.add_extension(extensions::bindings)?;
    env.add_extension(extensions::two_var_comprehensions)?;
    env.add_extension(extensions::strings)?;
    env.add_extension(extensions::lists)?;
    env.add_extension(extensions::sets)?;
    env.add_extension(extensions::network)?;
    Ok(Arc::new(env))
});

/// Matches a lookup such as `.attributes["domain"]`, with the name and the opening parenthesis that may follow it.
static LOOKUP: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\.(attributes|capacity)\s*\[([^\[\]?][^\[\]]*)\](\s*\.\??(\w+)\s*(\()?)?")
        .expect("a valid pattern")
});

/// The expressions in use, by their text. The claims of a job all have the same ones, and so share their results.
static KNOWN: Mutex<BTreeMap<Text, Arc<Expression>>> = Mutex::new(BTreeMap::new());

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Selector {
    cel: Source,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Source {
    expression: Text,
}

impl From<Selector> for DeviceSelector {
    fn from(Selector { cel: Source { expression: text } }: Selector) -> Self {
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if !known.contains_key(&text) && (known.len() + 1).is_multiple_of(64) {
            known.retain(|_, expression| Arc::strong_count(expression) > 1);
        }
        Self(known.entry(text).or_insert_with_key(|text| Arc::new(Expression::new(text))).clone())
    }
}

struct Expression {
    text: Text,
    program: OnceLock<Result<Program, String>>,
    /// The names of the attributes and capacities that the expression reads. `None` if it may read any.
    reads: Option<BTreeSet<Text>>,
    /// Cached results, by a hash of the values read. Devices of one model mostly differ only in what is not read.
    verdicts: Mutex<HashMap<u64, Result<bool, Text>>>,
}

impl Expression {
    fn new(text: &Text) -> Self {
        let lookups = LOOKUP.captures_iter(text).filter(|found| found.get(5).is_none());
        let names =
            Vec::from_iter(lookups.filter_map(|found| Some(Text::from(found.get(4)?.as_str()))));
        let mentions = ["attributes", "capacity", "dyn"].map(|word| text.matches(word).count());
        let reads =
            (mentions.iter().sum::<usize>() == names.len()).then(|| names.into_iter().collect());
        Self { text: text.clone(), program: OnceLock::new(), reads, verdicts: Mutex::default() }
    }

    fn evaluate_apart(&self, device: &Device) -> Result<bool, String> {
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
            let thread = thread
                .spawn_scoped(scope, || self.evaluate(device))
                .map_err(|error| error.to_string())?;
            thread.join().unwrap_or_else(|_| Err("it cannot be evaluated".into()))
        })
    }

    fn evaluate(&self, device: &Device) -> Result<bool, String> {
        let env = ENVIRONMENT.as_ref().map_err(ToString::to_string)?;
        let program = self.program.get_or_init(|| {
            if self.text.len() > MOST_BYTES {
                return Err(format!("it is longer than {MOST_BYTES} bytes"));
            }
            // To Kubernetes, a domain that the device lacks is an empty one.
            let text = LOOKUP.replace_all(&self.text, ".$1[?$2].orValue({})$3");
            let program = env.compile(&text).map_err(|errors| errors.to_string())?;
            match cel_size::is_bounded(program.expression()) {
                true => Ok(program),
                false => Err("it could build values that are too large".into()),
            }
        });
        let mut context = Context::with_env(env.clone());
        add_functions(&mut context).map_err(|error| error.to_string())?;
        context.add_variable_from_value("device", value_of(device));
        match program.as_ref()?.execute(&context).map_err(|error| error.to_string())? {
            Value::Bool(verdict) => Ok(verdict),
            _ => Err("its result is not true or false".into()),
        }
    }
}

impl Predicate for Expression {
    fn expression(&self) -> &Text {
        &self.text
    }

    fn matches(&self, device: &Device) -> Result<bool, Text> {
        let is_read =
            |name: &Text| self.reads.as_ref().is_none_or(|all| all.contains(split(name).1));
        let mut hasher = DefaultHasher::new();
        (&device.id.driver, device.is_shareable).hash(&mut hasher);
        device
            .attributes
            .iter()
            .filter(|(name, _)| is_read(name))
            .for_each(|one| one.hash(&mut hasher));
        device
            .capacity
            .0
            .iter()
            .map(|one| (&one.full_name, one.value))
            .filter(|(name, _)| is_read(name))
            .for_each(|one| one.hash(&mut hasher));

        let mut verdicts = self.verdicts.lock().unwrap_or_else(PoisonError::into_inner);
        if verdicts.len() >= MOST_VERDICTS {
            verdicts.clear();
        }
        let first_line =
            |words: String| words.chars().take_while(|&c| c != '\n').take(MOST_QUOTED).collect();
        verdicts
            .entry(hasher.finish())
            .or_insert_with(|| self.evaluate_apart(device).map_err(first_line))
            .clone()
    }
}

/// Splits a qualified name into its domain and the rest.
fn split(name: &str) -> (&str, &str) {
    name.split_once('/').unwrap_or(("", name))
}

fn value_of(device: &Device) -> Value {
    let attributes = device.attributes.iter().map(|(name, attribute)| {
        let value = match attribute {
            Attribute::Int(number) => Value::Int(*number),
            Attribute::Bool(flag) => Value::Bool(*flag),
            Attribute::String(text) => text.as_str().into(),
            Attribute::Version(text) => version(text, false).unwrap_or(Value::Null),
        };
        (name, value)
    });
    let capacity =
        device.capacity.0.iter().map(|one| (&one.full_name, Ordered::Quantity(one.value).into()));
    let fields = [
        ("driver", device.id.driver.as_str().into()),
        ("attributes", by_domain(attributes)),
        ("capacity", by_domain(capacity)),
        ("allowMultipleAllocations", Value::Bool(device.is_shareable)),
    ];
    HashMap::from(fields).into()
}

fn by_domain<'a>(values: impl Iterator<Item = (&'a Text, Value)>) -> Value {
    let mut domains = HashMap::<&str, HashMap<&str, Value>>::new();
    for (name, value) in values {
        let (domain, name) = split(name);
        domains.entry(domain).or_default().insert(name, value);
    }
    domains.into()
}

/// The values that Kubernetes compares by functions, and never by operators.
#[derive(Debug, PartialEq, Eq)]
enum Ordered {
    /// In thousandths.
    Quantity(u128),
    Version(semver::Version),
}

impl Opaque for Ordered {
    fn runtime_type_name(&self) -> &str {
        match self {
            Self::Quantity(_) => "kubernetes.Quantity",
            Self::Version(_) => "kubernetes.Semver",
        }
    }
}

impl From<Ordered> for Value {
    fn from(value: Ordered) -> Self {
        Self::Opaque(Arc::new(value))
    }
}

fn ordered(value: &Value) -> Option<&Ordered> {
    if let Value::Opaque(opaque) = value { opaque.downcast_ref() } else { None }
}

fn quantity(text: &str) -> Option<Value> {
    Some(Ordered::Quantity(text.parse::<Quantity>().ok()?.thousandths()).into())
}

/// Parses a semantic version. With `is_normalized` it may start with `v`, lack later numbers, and have leading zeros.
fn version(text: &str, is_normalized: bool) -> Option<Value> {
    let mut text = text.to_owned();
    if is_normalized {
        let bare = text.strip_prefix('v').unwrap_or(&text);
        let (numbers, rest) = bare.split_at(bare.find(['-', '+']).unwrap_or(bare.len()));
        let mut numbers = numbers.splitn(3, '.').map(|number| number.parse::<u64>().ok());
        let [major, minor, patch] = [(); 3].map(|()| numbers.next().unwrap_or(Some(0)));
        text = format!("{}.{}.{}{rest}", major?, minor?, patch?);
    }
    let version = semver::Version { build: semver::BuildMetadata::EMPTY, ..text.parse().ok()? };
    Some(Ordered::Version(version).into())
}

fn version_of(arguments: &[Value]) -> Option<Value> {
    match arguments {
        [Value::String(text)] => version(text, false),
        [Value::String(text), Value::Bool(is_normalized)] => version(text, *is_normalized),
        _ => None,
    }
}

fn compare(a: &Value, b: &Value) -> Option<Ordering> {
    match (ordered(a)?, ordered(b)?) {
        (Ordered::Quantity(a), Ordered::Quantity(b)) => Some(a.cmp(b)),
        (Ordered::Version(a), Ordered::Version(b)) => Some(a.cmp(b)),
        _ => None,
    }
}

fn add_functions(context: &mut Context<'_, '_>) -> Result<(), DeclarationError> {
    let answer = |name: &str, value: Option<Value>| {
        value.ok_or_else(|| ExecutionError::function_error(name, "it cannot take these values"))
    };
    context
        .add_function("quantity", move |text: Arc<String>| answer("quantity", quantity(&text)))?;
    context.add_function("isQuantity", |text: Arc<String>| quantity(&text).is_some())?;
    context.add_function("semver", move |Arguments(all): Arguments| {
        answer("semver", version_of(&all))
    })?;
    context.add_function("isSemver", |Arguments(all): Arguments| version_of(&all).is_some())?;

    type Verdict = fn(Ordering) -> Value;
    let comparisons: [(&str, Verdict); 3] = [
        ("compareTo", |order| Value::Int(order as i64)),
        ("isLessThan", |order| order.is_lt().into()),
        ("isGreaterThan", |order| order.is_gt().into()),
    ];
    for (name, verdict) in comparisons {
        context.add_function(name, move |This(a): This<Value>, b: Value| {
            answer(name, compare(&a, &b).map(verdict))
        })?;
    }
    for name in ["major", "minor", "patch", "asInteger"] {
        context.add_function(name, move |This(value): This<Value>| {
            answer(name, number(name, &value).map(Value::Int))
        })?;
    }
    Ok(())
}

fn number(name: &str, value: &Value) -> Option<i64> {
    match (name, ordered(value)?) {
        ("major", Ordered::Version(version)) => version.major.try_into().ok(),
        ("minor", Ordered::Version(version)) => version.minor.try_into().ok(),
        ("patch", Ordered::Version(version)) => version.patch.try_into().ok(),
        ("asInteger", Ordered::Quantity(amount)) if amount % 1000 == 0 => {
            (amount / 1000).try_into().ok()
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gpu(model: &str) -> Device {
        let attributes = [
            ("gpu.io/model", Attribute::String(model.into())),
            ("gpu.io/index", Attribute::Int(3)),
            ("gpu.io/cuda", Attribute::Version("9.0.0+b7".into())),
        ];
        Device {
            id: model::DeviceId { driver: "gpu.io".into(), ..Default::default() },
            attributes: attributes.map(|(name, value)| (name.into(), value)).into(),
            capacity: model::Capacities(vec![model::DeviceCapacity {
                full_name: "gpu.io/memory".into(),
                value: (80 << 30) * 1000,
                ..Default::default()
            }]),
            ..Device::default()
        }
    }

    /// `A` and `C` stand for the driver's attributes and capacities.
    fn expression(text: &str) -> Expression {
        let text = text
            .replace("A.", "device.attributes['gpu.io'].")
            .replace("C.", "device.capacity[\"gpu.io\"].");
        Expression::new(&text.into())
    }

    #[test]
    fn the_functions_of_kubernetes_work() {
        for text in [
            "device.driver == 'gpu.io' && A.model.lowerAscii().contains('h100')",
            "A.model.matches('[AH]100') && A.index in [1, 3]",
            "C.memory.compareTo(quantity('80Gi')) == 0 && C.memory == quantity('81920Mi')",
            "C.memory.isGreaterThan(quantity('80G')) && quantity('2k').asInteger() == 2000",
            "A.cuda == semver('9.0.0') && A.cuda.isLessThan(semver('v9.01', true)) && A.cuda.major() == 9",
            "cel.bind(own, device.attributes['gpu.io'], own.index == 3)",
            "!has(device.attributes['other.io'].model) && !('other.io' in device.attributes)",
            "A.?absent.orValue(7) == 7 && (A.absent == 1 || true) && !(A.model == 1)",
            "device.attributes['gpu.io'].exists(name, value, name == 'index' && value == 3)",
        ] {
            assert_eq!(expression(text).matches(&gpu("NVIDIA H100")), Ok(true), "{text}");
        }
    }

    #[test]
    fn a_failure_is_never_taken_for_false() {
        for (text, words) in [
            ("A.absent == 1", "absent"),
            ("A.model > 1", ""),
            ("A.cuda == semver('9.0')", "semver"),
            ("A.model", "true or false"),
            ("url(A.model) == 1", "url"),
            ("A.model ==", "Syntax"),
            ("lists.range(999).all(a, lists.range(999).all(b, true))", "budget"),
            (
                &format!(
                    "cel.bind(a, 'x', {}a == ''{})",
                    "cel.bind(a, a + a, ".repeat(40),
                    ")".repeat(40)
                ),
                "too large",
            ),
            (&format!("'x'{} == ''", ".replace('x', 'xxxxxxxx')".repeat(20)), "too large"),
            (&"(".repeat(5000), ""),
            (&"[".repeat(5000), ""),
            (&("1 + ".repeat(2000) + "1 == 0"), "limit"),
        ] {
            let verdict = expression(text).matches(&gpu("T4"));
            assert!(
                verdict.as_ref().is_err_and(|error| error.contains(words)),
                "{text}: {verdict:?}"
            );
        }
    }

    #[test]
    fn a_verdict_is_reused_only_for_a_device_that_reads_the_same() {
        for text in [
            "A.model == 'T4'",
            "cel.bind(own, device.attributes['gpu.io'], own.model == 'T4')",
            "A.index == 3 && A.exists(_, one, one == 'T4')",
        ] {
            let selector = expression(text);
            assert_eq!(
                ["T4", "L4"].map(|model| selector.matches(&gpu(model))),
                [Ok(true), Ok(false)],
                "{text}"
            );
        }
    }
}
