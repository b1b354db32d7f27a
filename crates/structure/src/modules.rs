//! Reading a crate's modules, and resolving the paths in them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Ident, ImplItem, Item, ItemMod, UseTree};

/// The names that lead to a module from its crate's root.
pub type ModulePath = Vec<String>;

/// A path as it is written.
#[derive(Clone)]
pub struct PathUse {
    pub segments: Vec<String>,
    pub line: usize,
}

#[derive(Default)]
pub struct Module {
    pub file: PathBuf,
    pub references: Vec<PathUse>,
    items: BTreeSet<String>,
    /// What each name that a `use` brings in stands for.
    imports: BTreeMap<String, Vec<String>>,
    globs: Vec<Vec<String>>,
}

#[derive(Default)]
pub struct Crate {
    pub modules: BTreeMap<ModulePath, Module>,
}

impl Crate {
    /// `root` is a `lib.rs` or a `main.rs`.
    pub fn read(root: &Path) -> Result<Self> {
        let mut this = Self::default();
        this.add(Vec::new(), root, &root.with_file_name(""), &parse(root)?)?;
        Ok(this)
    }

    /// `directory` holds the files of the module's children.
    fn add(&mut self, path: ModulePath, file: &Path, directory: &Path, items: &[Item]) -> Result<()> {
        let mut module = Module { file: file.to_owned(), ..Module::default() };
        for item in items {
            match item {
                Item::Mod(child) if !is_for_tests(&child.attrs) => {
                    self.add_child(&path, file, directory, child)?;
                }
                item => module.visit_item(item),
            }
        }
        self.modules.insert(path, module);
        Ok(())
    }

    fn add_child(&mut self, parent: &[String], file: &Path, directory: &Path, child: &ItemMod) -> Result<()> {
        let name = child.ident.to_string();
        let directory = directory.join(name.trim_start_matches("r#"));
        let path = [parent, &[name]].concat();
        if let Some((_, items)) = &child.content {
            return self.add(path, file, &directory, items);
        }
        let beside = directory.with_extension("rs");
        let file = if beside.exists() { beside } else { directory.join("mod.rs") };
        self.add(path, &file, &directory, &parse(&file)?)
    }

    /// The modules that define or re-export what `segments` names in the module `from`.
    pub fn resolve(&self, from: &[String], segments: &[String]) -> BTreeSet<ModulePath> {
        let mut found = BTreeSet::new();
        self.follow(from, segments, &mut BTreeSet::new(), &mut found);
        found
    }

    /// Returns whether the path means anything in `at`. Imports can lead in a circle, which `seen` ends.
    fn follow(
        &self,
        at: &[String],
        segments: &[String],
        seen: &mut BTreeSet<(ModulePath, String)>,
        found: &mut BTreeSet<ModulePath>,
    ) -> bool {
        let Some(module) = self.modules.get(at) else { return false };
        let Some((name, rest)) = segments.split_first() else {
            found.insert(at.to_vec());
            return true;
        };
        let child = [at, &segments[..1]].concat();
        match name.as_str() {
            "crate" => return self.follow(&[], rest, seen, found),
            "super" => return self.follow(&at[..at.len().saturating_sub(1)], rest, seen, found),
            "self" => return self.follow(at, rest, seen, found),
            _ if self.modules.contains_key(&child) => return self.follow(&child, rest, seen, found),
            _ if !seen.insert((at.to_vec(), name.clone())) => return false,
            _ => {}
        }
        let known = match module.imports.get(name) {
            Some(import) => {
                self.follow(at, &[import, rest].concat(), seen, found);
                true
            }
            None if module.items.contains(name) => true,
            None => module.globs.iter().any(|glob| self.follow(at, &[glob, segments].concat(), seen, found)),
        };
        if known {
            found.insert(at.to_vec());
        }
        known
    }
}

impl Module {
    fn import(&mut self, prefix: &[String], tree: &UseTree) {
        let extended = |name: &Ident| [prefix, &[name.to_string()]].concat();
        let (name, alias) = match tree {
            UseTree::Path(path) => return self.import(&extended(&path.ident), &path.tree),
            UseTree::Group(group) => return group.items.iter().for_each(|tree| self.import(prefix, tree)),
            UseTree::Glob(glob) => {
                self.globs.push(prefix.to_vec());
                let line = glob.star_token.span.start().line;
                return self.references.push(PathUse { segments: prefix.to_vec(), line });
            }
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        let segments = if name == "self" { prefix.to_vec() } else { extended(name) };
        self.imports
            .extend(alias.or_else(|| segments.last().cloned()).map(|bound| (bound, segments.clone())));
        self.references.push(PathUse { segments, line: name.span().start().line });
    }

    fn refer(&mut self, path: &[&Ident]) {
        let Some(first) = path.first() else { return };
        let segments: Vec<_> = path.iter().map(ToString::to_string).collect();
        // A lone name in lower case is most often a variable, which may share its name with a module.
        if segments.len() > 1 || segments[0].starts_with(char::is_uppercase) {
            self.references.push(PathUse { segments, line: first.span().start().line });
        }
    }
}

impl<'ast> Visit<'ast> for Module {
    fn visit_item(&mut self, item: &'ast Item) {
        let (attributes, name) = match item {
            Item::Const(item) => (&item.attrs, Some(&item.ident)),
            Item::Enum(item) => (&item.attrs, Some(&item.ident)),
            Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
            Item::Impl(item) => (&item.attrs, None),
            Item::Macro(item) => (&item.attrs, item.ident.as_ref()),
            Item::Mod(item) => (&item.attrs, None),
            Item::Static(item) => (&item.attrs, Some(&item.ident)),
            Item::Struct(item) => (&item.attrs, Some(&item.ident)),
            Item::Trait(item) => (&item.attrs, Some(&item.ident)),
            Item::Type(item) => (&item.attrs, Some(&item.ident)),
            Item::Use(item) => (&item.attrs, None),
            _ => return visit::visit_item(self, item),
        };
        if is_for_tests(attributes) {
            return;
        }
        self.items.extend(name.map(Ident::to_string));
        // A macro may define any of the names that it is given.
        if let Item::Macro(item) = item {
            let names =
                item.mac.tokens.clone().into_iter().filter(|token| matches!(token, TokenTree::Ident(_)));
            self.items.extend(names.map(|name| name.to_string()));
        }
        visit::visit_item(self, item);
    }

    fn visit_impl_item(&mut self, item: &'ast ImplItem) {
        if !matches!(item, ImplItem::Fn(function) if is_for_tests(&function.attrs)) {
            visit::visit_impl_item(self, item);
        }
    }

    fn visit_use_tree(&mut self, tree: &'ast UseTree) {
        self.import(&[], tree);
    }

    fn visit_path(&mut self, path: &'ast syn::Path) {
        if path.leading_colon.is_none() {
            self.refer(&path.segments.iter().map(|segment| &segment.ident).collect::<Vec<_>>());
        }
        visit::visit_path(self, path);
    }

    /// `pub(in path)` depends on nothing.
    fn visit_visibility(&mut self, _: &'ast syn::Visibility) {}

    /// The arguments of a macro or an attribute, where a path is any names with `::` between them.
    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        let tokens: Vec<_> = tokens.clone().into_iter().collect();
        let (mut path, mut colons) = (Vec::new(), 0);
        for token in &tokens {
            match token {
                TokenTree::Punct(mark) if mark.as_char() == ':' => colons += 1,
                TokenTree::Ident(name) => {
                    if std::mem::take(&mut colons) != 2 {
                        self.refer(&std::mem::take(&mut path));
                    }
                    path.push(name);
                }
                TokenTree::Group(group) => self.visit_token_stream(&group.stream()),
                TokenTree::Punct(_) | TokenTree::Literal(_) => colons = 0,
            }
        }
        self.refer(&path);
    }
}

fn parse(file: &Path) -> Result<Vec<Item>> {
    let text = fs::read_to_string(file).with_context(|| format!("read {}", file.display()))?;
    Ok(syn::parse_file(&text).with_context(|| format!("parse {}", file.display()))?.items)
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        attribute.path().is_ident("cfg") && attribute.parse_args::<Ident>().is_ok_and(|word| word == "test")
    })
}
