//! A pod's claims, sorted by what they ask of a node, or what keeps them from being usable at all.

use cache::{Storage, VolumeNeed};
use model::{AccessMode, Claim, ClaimProblem, ClaimState, Mount, Obstacle, Text, Volume};

#[derive(Default)]
pub struct Claims<'a> {
    pub mounts: &'a [Mount],
    pub bound: Vec<&'a Volume>,
    /// The unbound claims that wait for their first consumer, the smallest first.
    pub unbound: Vec<(&'a Text, &'a Claim)>,
    /// The claims that are ReadWriteOncePod.
    pub exclusive: Vec<&'a Text>,
    /// The claims that stand for a like claim of each pod of the class, and so are never shared.
    pub unshared: Vec<&'a Text>,
}

impl<'a> Claims<'a> {
    pub fn of(storage: &'a Storage, mounts: &'a [Mount]) -> Result<Self, Obstacle> {
        let mut claims = Self { mounts, ..Self::default() };
        for mount in mounts {
            let Mount::Claim { key, owner } = mount else { continue };
            let obstacle = |problem| Obstacle::Claim(key.clone(), problem);
            let claim = storage.claims.get(key).ok_or_else(|| obstacle(ClaimProblem::Missing))?;
            let class = storage.classes.get(&claim.wants.class);
            match &claim.state {
                ClaimState::Unreadable => return Err(obstacle(ClaimProblem::Unreadable)),
                ClaimState::Deleting(_) => return Err(obstacle(ClaimProblem::Deleting)),
                ClaimState::Lost => return Err(obstacle(ClaimProblem::Lost)),
                _ if owner.is_some() && claim.controller != *owner => {
                    return Err(obstacle(ClaimProblem::NotOwned));
                }
                ClaimState::Bound(name) => {
                    claims.bound.push(
                        storage.volumes.get(name).ok_or_else(|| obstacle(ClaimProblem::Lost))?,
                    );
                }
                ClaimState::Unbound if class.is_some_and(|class| class.waits_for_consumer) => {
                    claims.unbound.push((key, claim));
                }
                ClaimState::Unbound if class.is_none() && !claim.wants.class.is_empty() => {
                    return Err(obstacle(ClaimProblem::NoClass(claim.wants.class.clone())));
                }
                ClaimState::Unbound | ClaimState::Binding(_) => {
                    return Err(obstacle(ClaimProblem::Unbound));
                }
            }
            if claim.wants.access_modes.contains(&AccessMode::ReadWriteOncePod) {
                claims.exclusive.push(key);
            }
        }
        claims.unbound.sort_by_key(|(_, claim)| claim.wants.bytes);
        Ok(claims)
    }

    /// The claims of all the pods of a set, from the mounts of one of them.
    pub fn of_set(storage: &'a Storage, mounts: &'a [Mount], needs: &[VolumeNeed]) -> Self {
        let unshared = mounts.iter().zip(needs).filter_map(|pair| match pair {
            (Mount::Claim { key, .. }, VolumeNeed::Unshared(..)) => Some(key),
            _ => None,
        });
        let mut claims =
            Self { unshared: unshared.collect(), ..Self::of(storage, mounts).unwrap_or_default() };
        claims.exclusive.retain(|key| !claims.unshared.contains(key));
        claims
    }

    /// The claim that a pod of the set has where the sample pod has this one.
    pub fn counterpart<'p>(&self, key: &Text, mounts: &'p [Mount]) -> Option<&'p Text> {
        self.mounts.iter().zip(mounts).find_map(|pair| match pair {
            (Mount::Claim { key: own, .. }, Mount::Claim { key: theirs, .. }) if own == key => {
                Some(theirs)
            }
            _ => None,
        })
    }
}
