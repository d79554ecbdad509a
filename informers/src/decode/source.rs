//! Volume sources, which pods and PersistentVolumes spell alike.

use model::{Disk, Handle, Text};
use serde::Deserialize;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Source {
    aws_elastic_block_store: Option<Fields>,
    azure_disk: Option<Fields>,
    cinder: Option<Fields>,
    csi: Option<Fields>,
    gce_persistent_disk: Option<Fields>,
    iscsi: Option<Fields>,
    portworx_volume: Option<Fields>,
    rbd: Option<Fields>,
    vsphere_volume: Option<Fields>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Fields {
    /// Each source has its own name for what identifies a disk.
    #[serde(alias = "volumeID", alias = "diskURI", alias = "pdName", alias = "volumePath")]
    #[serde(alias = "volumeHandle", alias = "iqn", alias = "image")]
    id: Text,
    read_only: bool,
    driver: Text,
    pool: Option<Text>,
    monitors: Vec<Text>,
}

impl Source {
    /// The volume's CSI handle. In-tree cloud disks are all served by CSI drivers now. An inline CSI volume has none.
    pub fn handle(&self) -> Option<Handle> {
        let drivers = [
            (&self.aws_elastic_block_store, "kubernetes.io/aws-ebs"),
            (&self.azure_disk, "kubernetes.io/azure-disk"),
            (&self.cinder, "kubernetes.io/cinder"),
            (&self.gce_persistent_disk, "kubernetes.io/gce-pd"),
            (&self.portworx_volume, "kubernetes.io/portworx-volume"),
            (&self.vsphere_volume, "kubernetes.io/vsphere-volume"),
            (&self.csi, self.csi.as_ref().map_or("", |csi| &csi.driver)),
        ];
        let (fields, plugin) =
            drivers.into_iter().find_map(|(fields, name)| Some((fields.as_ref()?, name)))?;
        (!fields.id.is_empty()).then(|| Handle { driver: driver(plugin), id: fields.id.clone() })
    }

    /// The disks of an inline volume that another pod on the same node could conflict with.
    pub fn disks(&self) -> Vec<Disk> {
        let disk = |id: String, read_only| Disk { id: id.into(), read_only };
        let mut disks = Vec::new();
        disks.extend(
            self.aws_elastic_block_store.iter().map(|ebs| disk(format!("ebs {}", ebs.id), false)),
        );
        disks.extend(
            self.gce_persistent_disk.iter().map(|pd| disk(format!("gce {}", pd.id), pd.read_only)),
        );
        disks.extend(
            self.iscsi.iter().map(|iscsi| disk(format!("iscsi {}", iscsi.id), iscsi.read_only)),
        );
        if let Some(Fields { id, pool, monitors, read_only, .. }) = &self.rbd {
            // One monitor in common makes it the same Ceph cluster.
            let pool = pool.as_deref().unwrap_or("rbd");
            disks.extend(
                monitors
                    .iter()
                    .map(|monitor| disk(format!("rbd {monitor} {pool} {id}"), *read_only)),
            );
        }
        disks
    }
}

/// The CSI driver that stands behind a provisioner's or a plugin's name.
pub fn driver(name: &str) -> Text {
    Text::from(match name {
        "kubernetes.io/aws-ebs" => "ebs.csi.aws.com",
        "kubernetes.io/azure-disk" => "disk.csi.azure.com",
        "kubernetes.io/cinder" => "cinder.csi.openstack.org",
        "kubernetes.io/gce-pd" => "pd.csi.storage.gke.io",
        "kubernetes.io/portworx-volume" => "pxd.portworx.com",
        "kubernetes.io/vsphere-volume" => "csi.vsphere.vmware.com",
        name => name,
    })
}
