//! Where the cluster is and who weir is there, read as kubectl would.

use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};

pub async fn load(path: Option<&Path>, context: Option<String>) -> Result<Config> {
    let kubeconfig = match path {
        Some(path) => Kubeconfig::read_from(path),
        None if has_default_kubeconfig() || context.is_some() => Kubeconfig::read(),
        None => {
            return Config::incluster().map_err(|_| {
                anyhow!("found no cluster: pass --kubeconfig, set KUBECONFIG, or run weir in a pod")
            });
        }
    };
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let mut clusters =
        kubeconfig.iter().flat_map(|all| &all.clusters).filter_map(|one| one.cluster.as_ref());
    let has_own_proxy = clusters.any(|cluster| cluster.proxy_url.is_some());
    let config = async { Config::from_custom_kubeconfig(kubeconfig?, &options).await };
    let config = config.await.map_err(|error| {
        // A parse error goes on to quote the file, which holds credentials.
        let cause = error.to_string().lines().next().unwrap_or_default().to_owned();
        let path = path.map(|path| format!(" {}", path.display())).unwrap_or_default();
        anyhow!("cannot use the kubeconfig{path}: {cause}")
    })?;
    as_kubectl_would(config, has_own_proxy)
}

/// A kubeconfig that is there but broken must not quietly give way to the service account.
fn has_default_kubeconfig() -> bool {
    std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty())
        || std::env::home_dir().is_some_and(|home| home.join(".kube/config").exists())
}

/// Corrects the points in which kube reads a kubeconfig differently from kubectl.
fn as_kubectl_would(mut config: Config, has_own_proxy: bool) -> Result<Config> {
    let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_local =
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    config.proxy_url.take_if(|_| is_local && !has_own_proxy);

    // As in kubectl, `tokenFile` wins over `token`. kube rereads the file but keeps a final newline, so a file with
    // such whitespace is read once here and trimmed.
    let user = &mut config.auth_info;
    if let Some(path) = &user.token_file {
        match std::fs::read_to_string(path) {
            Ok(text) => user.token = (text.trim() != text).then(|| text.trim().to_owned().into()),
            Err(_) if user.token.is_some() => {}
            Err(error) => return Err(error).context(format!("cannot read the tokenFile {path}")),
        }
    }
    Ok(config)
}
