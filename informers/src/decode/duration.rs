//! Durations as people write them.

use jiff::{Span, SpanRelativeTo};

/// Whole seconds, rounded up, from `90`, `90s`, `1h30m` or `7d`. `None` if it is negative.
pub fn parse_duration(text: &str) -> Option<i64> {
    if let Ok(seconds) = text.parse::<u32>() {
        return Some(seconds.into());
    }
    let duration =
        text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
    (!duration.is_negative()).then(|| duration.as_secs() + i64::from(duration.subsec_nanos() > 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_in_the_usual_forms() {
        let good = ["90", "90s", "1h30m", "7d", "1.5h", "200ms", "0s"];
        assert_eq!(good.map(parse_duration), [90, 90, 5400, 604_800, 5400, 1, 0].map(Some));
        assert_eq!(["", "-5s", "soon", "2mo", "1e3"].map(parse_duration), [None; 5]);
    }
}
