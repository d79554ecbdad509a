//! Modules import each other in one direction only. Cargo sees to that between crates, and this test within them.
//!
//! A module counts as one with its submodules, so those may use the types of their parent.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};

/// A path from the root of a crate.
type Name = Vec<String>;

/// For each module, the paths that it imports or spells out.
type Modules = BTreeMap<Name, Vec<Name>>;

struct Reader {
    folder: PathBuf,
    module: Name,
    modules: Modules,
}

impl Reader {
    fn read(&mut self, file: &Path) {
        self.visit_file(&syn::parse_file(&std::fs::read_to_string(file).unwrap()).unwrap());
    }

    fn note(&mut self, path: Name) {
        let mut name = self.module.clone();
        for part in path {
            match part.as_str() {
                "crate" => name.clear(),
                "super" => drop(name.pop()),
                "self" => {}
                _ => name.push(part),
            }
        }
        self.modules.entry(self.module.clone()).or_default().push(name);
    }

    fn note_tree(&mut self, prefix: &[String], tree: &syn::UseTree) {
        let with = |last: &dyn ToString| [prefix, &[last.to_string()]].concat();
        match tree {
            syn::UseTree::Path(path) => self.note_tree(&with(&path.ident), &path.tree),
            syn::UseTree::Name(name) => self.note(with(&name.ident)),
            syn::UseTree::Rename(rename) => self.note(with(&rename.ident)),
            syn::UseTree::Glob(_) => self.note(with(&"*")),
            syn::UseTree::Group(group) => {
                group.items.iter().for_each(|tree| self.note_tree(prefix, tree))
            }
        }
    }
}

impl Visit<'_> for Reader {
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        // Only modules of tests have a `cfg`.
        if item.attrs.iter().any(|attribute| attribute.path().is_ident("cfg")) {
            return;
        }
        self.module.push(item.ident.to_string());
        self.modules.insert(self.module.clone(), Vec::new());
        let stem = self.folder.join(self.module.join("/"));
        match &item.content {
            Some(_) => visit::visit_item_mod(self, item),
            None if stem.is_dir() => self.read(&stem.join("mod.rs")),
            None => self.read(&stem.with_extension("rs")),
        }
        self.module.pop();
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.note_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.note(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }
}

/// The module that defines what a path names, behind any re-exports.
fn origin<'a>(modules: &'a Modules, path: &'a [String]) -> &'a [String] {
    let length = (0..=path.len()).rfind(|&length| modules.contains_key(&path[..length])).unwrap();
    let (module, item) = (&path[..length], path.get(length));
    let is_import = |other: &&Name| {
        other.last() == item
            && other.len() > 1
            && other[..other.len() - 1] != *module
            && modules.contains_key(&other[..other.len() - 1])
    };
    modules[module].iter().find(is_import).map_or(module, |import| origin(modules, import))
}

/// The imports between sibling modules that lie on a cycle or between two, in the crate with this root file.
fn cycles(root: &Path) -> Vec<String> {
    let folder = root.parent().unwrap().into();
    let modules = Modules::from([(Name::new(), Vec::new())]);
    let mut reader = Reader { folder, module: Name::new(), modules };
    reader.read(root);
    let mut imports = BTreeSet::new();
    for (module, paths) in &reader.modules {
        for other in paths.iter().map(|path| origin(&reader.modules, path)) {
            if let Some(fork) = module.iter().zip(other).position(|(own, other)| own != other) {
                imports.insert([module, other].map(|name| name[..=fork].join("::")));
            }
        }
    }
    loop {
        let before = imports.clone();
        imports.retain(|[from, to]| {
            before.iter().any(|[_, end]| end == from) && before.iter().any(|[start, _]| start == to)
        });
        if imports == before {
            return imports.iter().map(|pair| pair.join(" -> ")).collect();
        }
    }
}

#[test]
fn no_modules_import_each_other() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let libraries = ["model", "cache", "flowgraph", "planner", "informers", "test"];
    let binaries = ["scheduler/src", "test/src/bin/lab", "test/src/bin/real-nodes"];
    let roots = libraries.map(|folder| format!("{folder}/src/lib.rs"));
    for root in roots.into_iter().chain(binaries.map(|folder| format!("{folder}/main.rs"))) {
        let cycles = cycles(&workspace.join(&root));
        assert!(cycles.is_empty(), "{root}: {cycles:?}");
    }
}

#[test]
fn a_cycle_is_found_through_a_re_export_and_a_submodule() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("lib.rs");
    let source = "
        pub use nodes::Node;
        mod pods { use crate::Node; pub struct Pod; }
        mod nodes { pub struct Node; mod room { struct Room(crate::pods::Pod); } }
        mod plans { use super::{Node, pods::Pod}; }";
    std::fs::write(&root, source).unwrap();
    assert_eq!(cycles(&root), ["nodes -> pods", "pods -> nodes"]);
}
