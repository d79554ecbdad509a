//! What many sections are made of: tables, links, bars and times.

use maud::{Markup, html};
use model::{Text, WorkloadKey};

use crate::observe::http::window::Window;
use crate::observe::view::View;
use crate::text::duration;

/// The most rows of a secondary table, which has no paging.
pub const MOST_ROWS_BESIDE: usize = 50;

/// A table of the rows in a window, or `empty` if there are none at all. Each cell knows its heading, which a
/// narrow screen shows beside it.
pub fn table<T>(
    window: &Window,
    headings: &[&str],
    items: impl Iterator<Item = T>,
    row: impl Fn(T) -> Vec<Markup>,
    empty: &str,
) -> Markup {
    let (items, total) = window.cut(items);
    let (shown, first) = (items.len(), window.offset.min(total));
    let link = |offset: usize| format!("{}limit={}&offset={offset}", query(window), window.limit());
    html! {
        @if total == 0 {
            p.empty { @if window.search().is_empty() { (empty) } @else { "Nothing matches." } }
        } @else {
            div.scroll { table.list {
                thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
                tbody { @for item in items { tr {
                    @for (heading, cell) in headings.iter().zip(row(item)) { td data-heading=(heading) { (cell) } }
                } } }
            } }
            @if shown < total && window.is_fixed {
                p.faint { "and " (total - shown) " more" }
            } @else if shown < total {
                nav.pages aria-label="Pages" {
                    span { (shown.min(1) + first) " to " (first + shown) " of " (total) }
                    @if first > 0 { a rel="prev" href=(link(first.saturating_sub(window.limit()))) { "Previous" } }
                    @if first + shown < total { a rel="next" href=(link(first + shown)) { "Next" } }
                }
            }
        }
    }
}

/// A window's filters as a query string, which ends in `?` or `&` so that another parameter can follow.
pub fn query(window: &Window) -> String {
    let filters = [
        ("q", &*window.q),
        ("cause", &window.cause),
        ("state", &window.state),
        ("queue", &window.queue),
        ("namespace", &window.namespace),
        ("since", window.since.as_deref().unwrap_or_default()),
        ("by", window.by.map_or("", |by| by.name())),
    ];
    let set = filters.into_iter().filter(|(_, value)| !value.is_empty());
    set.fold("?".into(), |all, (name, value)| format!("{all}{name}={}&", encoded(value)))
}

/// Links to the same page with other filters. The one that is in force is marked.
pub fn choices<'a>(
    label: &str,
    window: &Window,
    all: impl Iterator<Item = (&'a str, Window)>,
) -> Markup {
    html! {
        nav.choices aria-label=(label) {
            @for (name, other) in all {
                a href=(query(&other).trim_end_matches('&')) aria-current=[(query(&other) == query(window)).then_some("true")] { (name) }
            }
        }
    }
}

pub fn encoded(text: &str) -> String {
    const RESERVED: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    percent_encoding::utf8_percent_encode(text, RESERVED).to_string()
}

pub fn job_address(WorkloadKey { namespace, kind, name }: &WorkloadKey) -> String {
    format!("/jobs/{}/{}/{}", encoded(namespace), encoded(&kind.to_lowercase()), encoded(name))
}

pub fn job_link(job: &WorkloadKey) -> Markup {
    link_to_job(job, &job.name)
}

/// A link to a job that shows another name, such as that of one of its pods or of its gang.
pub fn link_to_job(job: &WorkloadKey, name: &str) -> Markup {
    html! { a.name href=(job_address(job)) { span.faint { (job.namespace) "/" } (name) } }
}

pub fn node_link(node: &str) -> Markup {
    html! { a href={ "/nodes/" (encoded(node)) } { (node) } }
}

pub fn node_links(nodes: &[Text], most: usize) -> Markup {
    html! { span.links {
        @for node in nodes.iter().take(most) { (node_link(node)) " " }
        @if nodes.len() > most { "and " (nodes.len() - most) " more" }
    } }
}

pub fn queue_address(path: &str) -> String {
    format!("/queues/{}", Vec::from_iter(path.split('/').map(encoded)).join("/"))
}

pub fn queue_link(path: Option<&Text>) -> Markup {
    html! { @if let Some(path) = path { a href=(queue_address(path)) { (path) } } }
}

pub fn text(value: impl ToString) -> Markup {
    html! { (value.to_string()) }
}

/// Text that may be long, and so is wrapped.
pub fn words(value: impl ToString) -> Markup {
    let value = value.to_string();
    html! { @if !value.is_empty() { div.words { (value) } } }
}

pub fn badge(state: &str) -> Markup {
    html! { span.badge.(state) { (state) } }
}

/// A bar that is filled to `part`, from 0 to 1, with an optional mark at its target.
pub fn bar(part: f64, mark: Option<f64>) -> Markup {
    let at = |part: f64| format!("{:.1}", part.clamp(0.0, 1.0) * 100.0);
    html! {
        svg.bar viewBox="0 0 100 12" preserveAspectRatio="none" aria-hidden="true" {
            rect.track y="2" width="100" height="8" {}
            rect.fill y="2" width=(at(part)) height="8" {}
            @if let Some(mark) = mark { line x1=(at(mark)) x2=(at(mark)) y1="0" y2="12" {} }
        }
    }
}

/// Names and values. Those without a value are left out.
pub fn facts<'a>(all: impl IntoIterator<Item = (&'a str, Markup)>) -> Markup {
    html! { dl { @for (name, value) in all.into_iter().filter(|(_, value)| !value.0.is_empty()) {
        div { dt { (name) } dd { (value) } }
    } } }
}

/// Formats a time. A simulation has no dates, so there it is the time since the start.
pub fn clock(view: &View, seconds: i64, format: &str) -> String {
    let date = || Some(jiff::Timestamp::from_second(seconds).ok()?.strftime(format).to_string());
    let elapsed =
        view.origin.map(|origin| format!("+{}", duration(seconds.saturating_sub(origin))));
    elapsed.or_else(date).unwrap_or_default()
}

/// A time as tables and sentences show it: relative to now, with the date as a tooltip.
pub fn moment(view: &View, seconds: i64) -> Markup {
    let ahead = seconds.saturating_sub(view.now());
    html! { time title=(clock(view, seconds, "%F %T UTC")) {
        @if ahead > 0 { "in " (duration(ahead)) } @else { (duration(ahead.saturating_neg())) " ago" }
    } }
}
