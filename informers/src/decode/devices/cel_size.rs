//! Bounds the values that a CEL expression could build. A few nested bindings that each double a string would
//! otherwise take all memory, within any limit on iterations.

use cel::common::ast::{EntryExpr, Expr, IdedExpr, LiteralValue};

/// The largest value that an expression may build, in bytes or items.
const MOST: u64 = 100_000;
/// The size that is assumed for anything read from the device.
const OF_DEVICE: u64 = 256;
const PREDICATES: [&str; 10] =
    ["_&&_", "_||_", "!_", "_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_", "@in"];

pub fn is_bounded(expression: &IdedExpr) -> bool {
    size(expression, &[]).is_some()
}

/// An upper bound on the size of an expression's value. `None` if that value, or any part of it, could be too large.
/// `variables` has the sizes of the variables in scope, the innermost first.
fn size(expression: &IdedExpr, variables: &[(&str, u64)]) -> Option<u64> {
    let of = |part| size(part, variables);
    let size = match &expression.expr {
        Expr::Literal(LiteralValue::String(text)) => text.len() as u64,
        Expr::Literal(LiteralValue::Bytes(bytes)) => bytes.len() as u64,
        Expr::Literal(_) | Expr::Unspecified | Expr::Struct(_) => 1,
        Expr::Ident(name) => {
            variables.iter().find(|one| one.0 == name).map_or(OF_DEVICE, |one| one.1)
        }
        Expr::Select(select) => of(&select.operand)?,
        Expr::List(list) => {
            list.elements.iter().map(|one| Some(of(one)? + 1)).sum::<Option<u64>>()?
        }
        Expr::Map(map) => {
            let entries = map.entries.iter().map(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => Some(of(&entry.key)? + of(&entry.value)? + 1),
                EntryExpr::StructField(field) => of(&field.value),
            });
            entries.sum::<Option<u64>>()?
        }
        Expr::Call(call) => {
            let sizes: Vec<u64> = call
                .target
                .as_deref()
                .into_iter()
                .chain(&call.args)
                .map(of)
                .collect::<Option<_>>()?;
            match (call.func_name.rsplit('.').next()?, call.args.first().map(|first| &first.expr)) {
                ("replace" | "join", _) => {
                    (sizes.first()? + 1) * (sizes.iter().skip(1).max().unwrap_or(&0) + 1)
                }
                ("range", Some(Expr::Literal(LiteralValue::Int(count)))) => count.unsigned_abs(),
                ("range" | "format", _) => return None,
                (name, _) if PREDICATES.contains(&name) => 1,
                _ => sizes.iter().sum(),
            }
        }
        Expr::Comprehension(all) => {
            let (items, start) = (of(&all.iter_range)?, of(&all.accu_init)?);
            let second = all.iter_var2.as_deref().unwrap_or_default();
            let inner =
                [&[(&*all.accu_var, start), (&*all.iter_var, items), (second, items)], variables]
                    .concat();
            let end = start + items * size(&all.loop_step, &inner)?;
            size(&all.result, &[&[(&*all.accu_var, end)], variables].concat())
                .filter(|_| end <= MOST)?
        }
    };
    (size <= MOST).then_some(size)
}
