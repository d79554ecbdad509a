//! Replays a scenario on weir's page, at a multiple of real time.

use crate::cli::commands::note;
use crate::cli::simulation::{Contestant, Scenario};
use crate::observe::forecasts::Forecasts;
use crate::observe::http::site::Site;
use crate::observe::http::ui;
use crate::observe::view::View;
use crate::text::duration;
use anyhow::{Result, bail};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::watch;

/// In real time, between the forecasts of a replay on the page.
const FORECAST_GAP: Duration = Duration::from_millis(500);

pub fn serve(
    address: Option<SocketAddr>,
    scenario: &Scenario,
    contestant: &Contestant,
    speed: f64,
) -> Result<()> {
    let (publisher, views) = watch::channel(Arc::new(View::default()));
    let (address, ends) = ui::serve(address, Site::of_replay(views))?;
    note(&format!("replaying on http://{address}/ until Ctrl-C"));
    let (started, span) =
        (Instant::now(), scenario.arrivals.last().map_or(0, |pod| pod.created) - scenario.start);
    // The plots reach back over the whole run.
    let sample_gap = (span / 500).max(1);
    let mut forecasts = (started, Arc::default());
    scenario.replay(contestant, |mut moment| {
        let time = moment.time;
        let elapsed = time - scenario.start;
        std::thread::sleep(
            Duration::try_from_secs_f64(elapsed as f64 / speed)
                .unwrap_or(Duration::MAX)
                .saturating_sub(started.elapsed()),
        );
        let Some(core) = moment.explained() else { return };
        let mut view = View::of_core(core, time).after(&publisher.borrow(), sample_gap);
        if forecasts.0.elapsed() >= FORECAST_GAP {
            forecasts =
                (Instant::now(), Arc::new(Forecasts::fixed(core.cache(), core.policy(), time)));
        }
        view.caveat = Some(format!(
            "This is a simulation, {} in, at {speed} times real time.",
            duration(elapsed)
        ));
        (view.fixed_time, view.origin) = (Some(time), Some(scenario.start));
        view.forecasts = forecasts.1.clone();
        publisher.send_replace(Arc::new(view));
    });
    note("the replay is over, and the page shows its end");
    bail!("the page's server stopped: {:?}", ends.blocking_recv())
}
