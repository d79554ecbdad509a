//! Where a command gets its cluster from: files, the live cluster, or the one on top of the other.

use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow};
use cache::Cache;
use informers::{Reader, Workload};
use jiff::Timestamp;
use model::{Change, Pod, Policy, Text};
use planner::Planner;

use super::files::read_all;
use super::{Common, note};
use crate::apiserver::api::{Api, Purpose};
use crate::apiserver::snapshot::{self, Context, Extent};
use crate::apiserver::store::Home;
use crate::apiserver::store::history::Stored;
use crate::core::Failure;
use crate::observe::view::View;

#[derive(clap::Args)]
pub struct Connection {
    /// The kubeconfig [default: $KUBECONFIG, ~/.kube/config, then the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,

    /// Where the running weir keeps its state [default: any namespace]
    #[arg(long, value_name = "NAME", value_parser = super::namespace)]
    weir_namespace: Option<String>,
}

#[derive(clap::Args)]
pub struct Source {
    /// A snapshot, manifests, or what `kubectl get -o yaml|json` writes; a folder, or `-` for standard input [default: the live cluster]
    #[arg(short, long = "filename", value_name = "FILE", num_args = 1..)]
    pub files: Vec<PathBuf>,

    /// Read the folders within a folder too
    #[arg(short = 'R', long)]
    recursive: bool,

    /// The namespace to look in, and that of objects in the files that name none [default: the context's, else default]
    #[arg(short, long, value_name = "NAME", value_parser = super::namespace)]
    pub namespace: Option<String>,

    /// Put the files on top of the live cluster
    #[arg(long)]
    live: bool,

    #[command(flatten)]
    connection: Connection,

    #[command(flatten)]
    pub common: Common,
}

/// All that a plan is made from.
pub struct World {
    pub changes: Vec<Change>,
    pub policy: Policy,
    pub context: Context,
    pub workloads: Vec<Workload>,
    /// The pods that have finished. Empty unless the reader was asked for them.
    pub finished: Vec<Pod>,
    /// Whether this holds only one namespace and no nodes, because the user may read no more.
    pub is_partial: bool,
}

pub struct Session {
    pub api: Api,
    pub runtime: tokio::runtime::Runtime,
    weir_namespace: String,
}

impl Connection {
    pub fn open(&self) -> Result<Session> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let api = runtime.block_on(Api::connect(
            self.kubeconfig.as_deref(),
            self.context.clone(),
            Purpose::Read,
        ))?;
        Ok(Session {
            api,
            runtime,
            weir_namespace: self.weir_namespace.clone().unwrap_or_default(),
        })
    }
}

impl Session {
    /// Reads what the running weir has stored, overridden by the flags. What could not be read goes into `notes`.
    pub fn context(
        &self,
        common: &Common,
        extent: Extent,
        notes: &mut Vec<String>,
    ) -> Result<Context> {
        let home = Home::new(self.weir_namespace.clone(), &common.first_name());
        let mut context = self.runtime.block_on(Context::read(&self.api, &home, extent, notes));
        context.settings = common.over(context.settings)?;
        Ok(context)
    }

    pub fn snapshot(
        &self,
        common: &Common,
        namespace: Option<&Text>,
        extent: Extent,
    ) -> Result<Vec<u8>> {
        let (mut text, mut notes) = (Vec::new(), Vec::new());
        let context = self.context(common, extent, &mut notes)?;
        self.runtime
            .block_on(snapshot::write(&self.api, &context, namespace, &mut text, &mut notes))?;
        notes.iter().filter(|_| namespace.is_none()).for_each(|text| note(text));
        Ok(text)
    }
}

impl Source {
    /// Connects to the live cluster. `None` if only files are to be read.
    pub fn session(&self) -> Result<Option<Session>> {
        (self.asks_for_live() || self.files.is_empty()).then(|| self.connection.open()).transpose()
    }

    /// Whether a flag says which cluster is meant.
    pub fn names_a_cluster(&self) -> bool {
        self.asks_for_live() || !self.files.is_empty()
    }

    fn asks_for_live(&self) -> bool {
        self.live || self.connection.kubeconfig.is_some() || self.connection.context.is_some()
    }

    pub fn namespace(&self, session: Option<&Session>) -> Text {
        let of_context = session.map(|session| session.api.client().default_namespace());
        self.namespace.as_deref().or(of_context).unwrap_or("default").into()
    }

    /// Loads the live cluster, or only one `namespace` of it, and the files on top of that.
    pub fn load(&self, session: Option<&Session>, namespace: Option<&Text>) -> Result<World> {
        let mut reader = Reader::new(&self.namespace(session));
        if let Some(session) = session {
            let text = session.snapshot(&self.common, namespace, Extent::ForPlan)?;
            reader.read("the cluster", &text[..])?;
        }
        read_all(&mut reader, &self.files, self.recursive)?;
        Ok(World { is_partial: namespace.is_some(), ..World::new(reader, &self.common)? })
    }

    /// The whole cluster, or one namespace for a user who may read no more.
    pub fn load_what_is_allowed(&self, session: Option<&Session>) -> Result<World> {
        match self.load(session, None) {
            Err(error)
                if matches!(error.downcast_ref(), Some(Failure::Refused { code: 403, .. })) =>
            {
                let world = self.load(session, Some(&self.namespace(session)))?;
                note(
                    "you may not read the whole cluster, so this is what the running weir last said",
                );
                Ok(world)
            }
            loaded => loaded,
        }
    }
}

impl World {
    pub fn new(reader: Reader, common: &Common) -> Result<Self> {
        let mut context = match reader.snapshot() {
            Some(text) => Context::decode(text)
                .map_err(|cause| anyhow!("cannot use the snapshot: {cause}"))?,
            None => Context::at(Timestamp::now().as_second()),
        };
        context.settings = common.over(context.settings)?;
        let policy = context.settings.policy().context("cannot use the stored config")?;
        let reading = reader.finish(&context.settings.scheduler_names);
        reading.notes.iter().for_each(|text| note(text));
        Ok(Self {
            changes: reading.changes,
            policy,
            context,
            workloads: reading.workloads,
            finished: reading.history,
            is_partial: false,
        })
    }

    /// A cache with some changes, and with what the running weir knew of the cluster.
    pub fn cache(
        context: &Context,
        policy: &Policy,
        changes: impl IntoIterator<Item = Change>,
    ) -> Cache {
        Self::recall(changes.into_iter().collect(), context, policy)
    }

    /// Adds to a cache what the running weir knew of the cluster.
    pub fn recall(mut cache: Cache, context: &Context, policy: &Policy) -> Cache {
        cache.memory = context.memory.clone();
        cache.split_for(policy);
        restore_node_backoffs(&mut cache, &context.history, context.time);
        cache.take_deltas();
        cache
    }
}

/// The view of a cache as it is at some time.
pub fn view(cache: &Cache, policy: &Policy, time: i64) -> View {
    let mut view = View::new(cache, policy, &Planner::new(cache, policy, time), time);
    view.fixed_time = Some(time);
    view
}

fn restore_node_backoffs(cache: &mut Cache, history: &Stored, now: i64) {
    let now = Timestamp::from_second(now).unwrap_or_default();
    for (name, record) in history {
        if cache
            .node_state(name)
            .and_then(|state| state.node.as_ref())
            .is_some_and(|node| node.uid == record.uid)
        {
            cache.set_backoff(name, record.node_backoff(now));
        }
    }
}
