//! Text for people, wherever they read it.

/// Replaces control characters, so that the text is one line and cannot send commands to a terminal.
pub fn printable(text: &str) -> String {
    let is_bidirectional = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.replace(|c: char| c.is_control() || is_bidirectional(c), " ")
}

/// As in `1 job` and `2 jobs`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first few of some names, and how many more there are.
pub fn abridged(names: &[impl AsRef<str>], most: usize) -> String {
    let named = Vec::from_iter(names.iter().take(most).map(AsRef::as_ref)).join(", ");
    if names.len() > most { format!("{named}, and {} more", names.len() - most) } else { named }
}

/// A duration in its two largest units, such as `1h05m`.
pub fn duration(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}
