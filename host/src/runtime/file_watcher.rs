//! Notices that the config, a plugin or one of its files has changed.
//!
//! It polls, since that also sees through the swapped links by which Kubernetes updates a mounted file.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::config::{Config, PluginSource};

/// The inode, the size and the time of the last change; `None` for a file that is not there.
type Stamp = Option<(u64, u64, i64, i64)>;

#[derive(Default)]
pub struct FileWatcher {
    stamps: BTreeMap<PathBuf, Stamp>,
    is_changing: bool,
}

impl FileWatcher {
    /// Adds this config's files. Call it before they are read, so that no change is missed.
    pub fn watch(&mut self, config: &Config) {
        let mut paths = vec![&config.path];
        for pipeline in config.pipelines.values() {
            paths.extend(pipeline.files.values());
            if let PluginSource::File(path) = &pipeline.plugin {
                paths.push(path);
            }
        }
        self.stamps.retain(|path, _| paths.contains(&path));
        for path in paths {
            self.stamps.entry(path.clone()).or_insert_with(|| stamp(path));
        }
    }

    /// True once files have changed and then stood still between two calls, so that a copy under way can end.
    pub fn has_changed(&mut self) -> bool {
        let mut differs = false;
        for (path, known) in &mut self.stamps {
            let now = stamp(path);
            differs |= std::mem::replace(known, now) != now;
        }
        std::mem::replace(&mut self.is_changing, differs) && !differs
    }
}

fn stamp(path: &Path) -> Stamp {
    path.metadata().ok().map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}
