//! Where a backend's tor gets its guards from, and leaves them for its successor.

use std::convert::Infallible;
use std::path::{Path, PathBuf};

use super::borrowing::Borrower;
use crate::guards::{FolderPlace, Guards, Keeper, Store};

pub enum GuardStore {
    /// One that the backends of a machine share.
    Folder(PathBuf),
    Balancers,
}

enum Place {
    Folder(FolderPlace),
    Borrowed(Borrower),
}

/// It holds nothing if the guards stay in tor's own folder.
pub(super) struct KeptGuards(Option<(Keeper, Place)>);

impl KeptGuards {
    /// tor may start when this has returned.
    pub async fn restore(
        store: Option<GuardStore>,
        tor_data: &Path,
        borrower: Borrower,
    ) -> Result<Self, String> {
        let keeper = Keeper::new(tor_data);
        let place = match store {
            None => return Ok(Self(None)),
            Some(GuardStore::Folder(folder)) => Place::Folder(FolderPlace::take(&folder, tor_data)?),
            Some(GuardStore::Balancers) => {
                keeper.restore(async || borrower.take().await.map(Some)).await?;
                Place::Borrowed(borrower)
            }
        };
        Ok(Self(Some((keeper, place))))
    }

    pub async fn follow(&mut self) -> Infallible {
        match &mut self.0 {
            Some((keeper, place)) => keeper.follow(place).await,
            None => std::future::pending().await,
        }
    }

    /// For when tor has ended. It gives up the place.
    pub async fn finish(self) {
        if let Some((mut keeper, mut place)) = self.0 {
            keeper.finish(&mut place).await;
        }
    }
}

impl Store for Place {
    async fn put(&mut self, guards: &Guards) -> Result<(), String> {
        match self {
            Self::Folder(place) => place.put(guards).await,
            Self::Borrowed(place) => place.put(guards).await,
        }
    }
}
