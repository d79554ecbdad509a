//! The views that `weir get --watch` goes through.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cache::Cache;
use informers::Informers;
use model::Text;

use super::Query;
use crate::apiserver::snapshot::Extent;
use crate::cli::commands::note;
use crate::cli::commands::source::{Session, World};
use crate::observe::view::View;

/// The shortest pause between views. It is also at least [`PAUSE_PER_VIEW`] times as long as the last view took.
const PAUSE: Duration = Duration::from_secs(2);
const PAUSE_PER_VIEW: u32 = 2;

pub struct Views<'a> {
    query: &'a Query<'a>,
    session: &'a Session,
    /// The watches and their cache. `None` for a user who may read only one namespace, which is listed again each time.
    cluster: Option<(Informers, Cache)>,
    pause: Duration,
    /// What could not be read for the last view.
    notes: Option<Vec<String>>,
}

impl<'a> Views<'a> {
    /// `scheduler_names` are given if the whole cluster can be watched.
    pub fn new(
        query: &'a Query<'a>,
        session: &'a Session,
        scheduler_names: Option<Vec<Text>>,
    ) -> Self {
        let _runtime = session.runtime.enter();
        let start =
            |names: Vec<Text>| (Informers::start(session.api.client(), &names), Cache::default());
        Self { query, session, cluster: scheduler_names.map(start), pause: PAUSE, notes: None }
    }

    pub fn next(&mut self) -> Result<View> {
        let (query, session, source) = (self.query, self.session, &self.query.args.source);
        let Some((informers, cache)) = &mut self.cluster else {
            std::thread::sleep(self.pause);
            return Ok(query.view_of(source.load(Some(session), query.namespace.as_ref())?));
        };
        session.runtime.block_on(follow(informers, cache, Instant::now() + self.pause))?;
        let (started, mut notes) = (Instant::now(), Vec::new());
        let context = session.context(&source.common, Extent::ForPlan, &mut notes)?;
        // The informers try again in silence, so a lost API server shows only here.
        if self.notes.replace(notes.clone()).is_some_and(|old| old != notes) {
            notes.iter().for_each(|text| note(text));
        }
        let policy = context.settings.policy()?;
        let view =
            query.planned(World::recall(cache.clone(), &context, &policy), &policy, context.time);
        self.pause = PAUSE.max(started.elapsed() * PAUSE_PER_VIEW);
        Ok(view)
    }
}

/// Takes in changes until some time, and until all kinds have been listed.
async fn follow(informers: &mut Informers, cache: &mut Cache, until: Instant) -> Result<()> {
    loop {
        let have_listed = informers.have_listed();
        tokio::select! {
            changes = informers.changes() => {
                changes.context("an informer crashed")?.into_iter().for_each(|change| cache.apply(change));
                cache.take_deltas();
            }
            () = tokio::time::sleep_until(until.into()), if have_listed => return Ok(()),
        }
    }
}
