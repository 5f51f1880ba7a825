//! No modules of a crate import each other in a circle.
//!
//! A module stands for itself and all below it, so `a::x → b → a::y` is a circle of `a` and `b`. A name
//! counts for the module that defines it, whatever re-exports it. Unit tests are left out.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Item, UseTree, Visibility};

/// A path such as `crate::agent::Status`, split at each `::`.
type Name = Vec<String>;

#[derive(Default)]
struct Module {
    defines: BTreeSet<String>,
    imports: BTreeMap<String, Name>,
    globs: Vec<Name>,
    mentions: BTreeSet<Name>,
}

impl Module {
    fn import(&mut self, tree: &UseTree, mut path: Name, re_export: bool) {
        let (name, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(&step.tree, path, re_export);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.import(tree, path.clone(), re_export));
            }
            UseTree::Glob(_) => return self.globs.push(path),
            UseTree::Name(plain) => (&plain.ident, None),
            UseTree::Rename(renamed) => (&renamed.ident, Some(renamed.rename.to_string())),
        };
        path.extend((name != "self").then(|| name.to_string()));
        if !re_export || path[0] == "super" {
            self.mentions.insert(path.clone());
        }
        self.imports.insert(alias.unwrap_or_else(|| path[path.len() - 1].clone()), path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.import(&item.tree, Name::new(), !matches!(item.vis, Visibility::Inherited));
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.mentions.insert(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    /// The arguments of macros and attributes are not parsed, so any words joined by `::` count as a path.
    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        let (mut path, mut colons) = (Name::new(), 0);
        for token in tokens.clone() {
            match token {
                TokenTree::Punct(mark) if mark.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(word) if colons == 2 && !path.is_empty() => {
                    path.push(word.to_string());
                    self.mentions.insert(path.clone());
                }
                TokenTree::Ident(word) => path = vec![word.to_string()],
                TokenTree::Group(group) => self.visit_token_stream(&group.stream()),
                _ => path.clear(),
            }
            colons = 0;
        }
    }
}

#[derive(Default)]
struct Crate(BTreeMap<Name, Module>);

fn parse(file: &Path) -> Vec<Item> {
    let text = fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    syn::parse_file(&text).unwrap_or_else(|error| panic!("{}: {error}", file.display())).items
}

impl Crate {
    fn load(&mut self, name: Name, items: &[Item], folder: &Path) {
        let mut module = Module::default();
        for item in items {
            let defined = match item {
                Item::Mod(child) if child.ident == "tests" => continue,
                Item::Mod(child) => {
                    let folder = folder.join(child.ident.to_string());
                    let file = Some(folder.join("mod.rs")).filter(|file| file.exists());
                    let items = match &child.content {
                        Some((_, items)) => items.clone(),
                        None => parse(&file.unwrap_or_else(|| folder.with_extension("rs"))),
                    };
                    self.load([&name[..], &[child.ident.to_string()]].concat(), &items, &folder);
                    continue;
                }
                Item::Const(item) => Some(&item.ident),
                Item::Enum(item) => Some(&item.ident),
                Item::Fn(item) => Some(&item.sig.ident),
                Item::Macro(item) => item.ident.as_ref(),
                Item::Static(item) => Some(&item.ident),
                Item::Struct(item) => Some(&item.ident),
                Item::Trait(item) => Some(&item.ident),
                Item::Type(item) => Some(&item.ident),
                _ => None,
            };
            module.defines.extend(defined.map(ToString::to_string));
            module.visit_item(item);
        }
        self.0.insert(name, module);
    }

    /// The module that defines what `path` names when it is written in `at`, if that is an item of this crate.
    fn definer(&self, at: &[String], path: &[String], hops: u8) -> Option<Name> {
        let (first, rest) = path.split_first()?;
        let module = self.0.get(at)?;
        let child = [at, &path[..1]].concat();
        let through = |import: &[String], rest: &[String]| {
            self.definer(at, &[import, rest].concat(), hops.checked_sub(1)?)
        };
        match first.as_str() {
            "crate" => self.definer(&at[..1], rest, hops),
            "super" => self.definer(&at[..at.len() - 1], rest, hops),
            "self" => self.definer(at, rest, hops),
            _ if !rest.is_empty() && self.0.contains_key(&child) => self.definer(&child, rest, hops),
            _ if module.defines.contains(first) => Some(at.to_vec()),
            _ => match module.imports.get(first) {
                Some(import) => through(import, rest),
                None => module.globs.iter().find_map(|glob| through(glob, path)),
            },
        }
    }

    /// For each module, the siblings, children and parent that it uses, each with one example.
    fn uses(&self) -> BTreeMap<Name, BTreeMap<Name, String>> {
        let mut uses = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (user, module) in &self.0 {
            for path in &module.mentions {
                let Some(used) = self.definer(user, path, 6).filter(|used| used != user) else { continue };
                let shared = user.iter().zip(&used).take_while(|(a, b)| a == b).count();
                let [from, to] =
                    [user, &used].map(|name| name.iter().take(shared + 1).cloned().collect::<Name>());
                // A module has one node among its siblings and another, `self`, among its children.
                let [from, to] = [from, to].map(|mut name| {
                    name.resize(shared + 1, "self".into());
                    name
                });
                let example = format!("{} uses {} of {}", user.join("::"), path.join("::"), used.join("::"));
                uses.entry(from).or_default().entry(to).or_insert(example);
            }
        }
        uses
    }
}

/// The shortest circle through each module that is in one.
fn circles(source: &Path) -> BTreeSet<String> {
    let root = Some(source.join("lib.rs")).filter(|file| file.exists());
    let mut modules = Crate::default();
    modules.load(vec!["crate".into()], &parse(&root.unwrap_or_else(|| source.join("main.rs"))), source);
    let uses = modules.uses();
    let circle_through = |start: &Name| {
        let mut seen = BTreeSet::new();
        let mut queue = VecDeque::from([(start, BTreeSet::<&str>::new())]);
        while let Some((at, steps)) = queue.pop_front() {
            for (next, example) in uses.get(at).into_iter().flatten().filter(|(next, _)| seen.insert(*next)) {
                let steps = &steps | &BTreeSet::from([example.as_str()]);
                if next == start {
                    return Some(Vec::from_iter(steps).join("; "));
                }
                queue.push_back((next, steps));
            }
        }
        None
    };
    uses.keys().filter_map(circle_through).collect()
}

fn circles_of_crates(folder: &Path) -> Vec<String> {
    let crates: BTreeSet<_> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.join("Cargo.toml").exists())
        .collect();
    assert!(crates.contains(&folder.join("podfence")), "{} does not hold the crates", folder.display());
    let named = |path: &Path, circle| format!("{}: {circle}", path.file_name().unwrap().display());
    crates
        .iter()
        .flat_map(|path| circles(&path.join("src")).into_iter().map(move |circle| named(path, circle)))
        .collect()
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let found = circles_of_crates(Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap());
    assert!(found.is_empty(), "circles:\n{}", found.join("\n"));
}

#[test]
fn planted_circles_are_found() {
    let found = |library: &str| {
        let source = tempfile::tempdir().unwrap();
        fs::write(source.path().join("lib.rs"), library).unwrap();
        fs::write(source.path().join("a.rs"), "use crate::B; pub struct A(B);").unwrap();
        Vec::from_iter(circles(source.path()))
    };
    let with_b =
        |b: &str| found(&format!("mod a; pub use a::A; pub use b::B; mod b {{ pub struct B; {b} }}"));
    assert_eq!(with_b(""), [""; 0]);
    assert_eq!(with_b("use super::A;"), ["crate::a uses B of crate::b; crate::b uses super::A of crate::a"]);
    for b in [
        "fn f() { dbg!(crate::a::A::new()); }",
        "use crate::*; fn f(_: A) {}",
        "mod deep { use crate::a::{self as other}; fn f(_: other::A) {} }",
        "fn f() { child::g() } mod child { pub fn g() -> super::B {} }",
        "mod x { pub fn f() { super::y::f() } } mod y { pub fn f() { super::z::f() } } mod z { pub use super::x::f as g; pub fn f() {} }",
    ] {
        assert_eq!(with_b(b).len(), 1, "{b}");
    }
    assert_eq!(with_b("mod child { pub fn g() -> super::B {} }"), [""; 0]);
}
