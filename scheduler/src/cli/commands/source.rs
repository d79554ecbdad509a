//! Where a command gets its cluster from: files, the live cluster, or the one on top of the other.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, ensure};
use cache::Cache;
use informers::{Reader, Workload};
use jiff::Timestamp;
use model::{Change, Pod, Policy, Text};

use super::{Common, note};
use crate::apiserver::api::{Api, Purpose};
use crate::apiserver::snapshot::{self, Context};
use crate::apiserver::store::Home;
use crate::apiserver::store::history::Stored;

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

    /// The namespace to look in, and that of objects in the files that name none [default: the context's, else default]
    #[arg(short, long, value_name = "NAME", value_parser = super::namespace)]
    namespace: Option<String>,

    /// Put the files on top of the live cluster
    #[arg(long)]
    live: bool,

    #[command(flatten)]
    connection: Connection,

    #[command(flatten)]
    common: Common,
}

/// All that a plan is made from.
pub struct World {
    pub changes: Vec<Change>,
    pub policy: Policy,
    pub context: Context,
    pub workloads: Vec<Workload>,
    /// Empty unless the reader was asked for them.
    pub finished: Vec<Pod>,
}

pub struct Session {
    api: Api,
    runtime: tokio::runtime::Runtime,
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
    /// Flags override what the running weir has stored.
    pub fn snapshot(
        &self,
        common: &Common,
        namespace: Option<&Text>,
        out: &mut dyn io::Write,
    ) -> Result<()> {
        let (home, mut notes) =
            (Home::new(self.weir_namespace.clone(), &common.first_name()), Vec::new());
        self.runtime.block_on(async {
            let mut context = Context::read(&self.api, &home, &mut notes).await;
            context.settings = common.over(context.settings)?;
            snapshot::write(&self.api, &context, namespace, out, &mut notes).await
        })?;
        notes.iter().filter(|_| namespace.is_none()).for_each(|text| note(text));
        Ok(())
    }
}

impl Source {
    /// `None` if only files are to be read.
    pub fn session(&self) -> Result<Option<Session>> {
        let is_asked =
            self.live || self.connection.kubeconfig.is_some() || self.connection.context.is_some();
        (is_asked || self.files.is_empty()).then(|| self.connection.open()).transpose()
    }

    pub fn namespace(&self, session: Option<&Session>) -> Text {
        let of_context = session.map(|session| session.api.client().default_namespace());
        self.namespace.as_deref().or(of_context).unwrap_or("default").into()
    }

    /// Of the live cluster it takes only one namespace, if that is given.
    pub fn load(&self, session: Option<&Session>, namespace: Option<&Text>) -> Result<World> {
        let mut reader = Reader::new(&self.namespace(session));
        if let Some(session) = session {
            let mut text = Vec::new();
            session.snapshot(&self.common, namespace, &mut text)?;
            reader.read("the cluster", &text[..])?;
        }
        read_all(&mut reader, &self.files)?;
        World::new(reader, &self.common)
    }
}

impl World {
    pub fn new(reader: Reader, common: &Common) -> Result<Self> {
        let mut context = match reader.snapshot() {
            Some(text) => Context::decode(text)
                .map_err(|cause| anyhow!("cannot use the snapshot: {cause}"))?,
            None => Context { time: Timestamp::now().as_second(), ..Context::default() },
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
        })
    }

    /// A cache with some changes, and with what the running weir knew of the cluster.
    pub fn cache(context: &Context, changes: impl IntoIterator<Item = Change>) -> Cache {
        let mut cache: Cache = changes.into_iter().collect();
        cache.memory = context.memory.clone();
        restore_node_backoffs(&mut cache, &context.history, context.time);
        cache.take_deltas();
        cache
    }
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

fn read_all(reader: &mut Reader, paths: &[PathBuf]) -> Result<()> {
    for path in paths {
        for file in files_in(path, &["yaml", "yml", "json"])? {
            let name = file.display().to_string();
            let read = match name.as_str() {
                "-" => reader.read("standard input", io::stdin().lock()),
                _ => informers::open(&file, informers::MOST_BYTES)
                    .and_then(|input| reader.read(&name, input)),
            };
            read.with_context(|| format!("cannot read {name}"))?;
        }
    }
    Ok(())
}

/// A file itself, or those in a folder that have one of some endings.
pub fn files_in(path: &Path, endings: &[&str]) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let files = path
        .read_dir()
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>());
    let mut files = files.with_context(|| format!("cannot read {}", path.display()))?;
    files.retain(|file| {
        file.is_file()
            && file
                .extension()
                .is_some_and(|own| endings.iter().any(|ending| own.eq_ignore_ascii_case(ending)))
    });
    ensure!(
        !files.is_empty(),
        "cannot read {}: the folder has no .{} file",
        path.display(),
        endings.join(" or .")
    );
    files.sort();
    Ok(files)
}
