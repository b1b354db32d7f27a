//! Vercel's names for its runtimes and images, and the recipes whose images stand in for them.

pub const DEFAULT_RECIPE: &str = "default";
/// The prefix of Vercel's managed images.
pub const MANAGED: &str = "vercel/sandbox/";

/// Each runtime, with its directory under `/vercel/runtimes`. Its recipe has the same name.
pub const RUNTIMES: [(&str, &str); 4] =
    [("node22", "node22"), ("node24", "node24"), ("node26", "node26"), ("python3.13", "python")];

/// The recipes whose versions the default image has too.
const IN_DEFAULT: [&str; 2] = ["node24", "python3.13"];

/// A managed image and its recipe. One whose tag starts with `al-` has the layout of that runtime.
const ALIASES: [(&str, &str); 13] = [
    ("universal", DEFAULT_RECIPE),
    ("ubuntu", DEFAULT_RECIPE),
    ("node", DEFAULT_RECIPE),
    ("node:22", "node22"),
    ("node:24", "node24"),
    ("node:26", "node26"),
    ("node:al-22", "node22"),
    ("node:al-24", "node24"),
    ("node:al-26", "node26"),
    ("python", DEFAULT_RECIPE),
    ("python:3.13", "python3.13"),
    ("python:3.14", "python3.14"),
    ("python:al-3.13.1", "python3.13"),
];

/// The recipe that makes the image of this name.
fn recipe_of(name: &str) -> Option<&'static str> {
    let managed = name.strip_prefix(MANAGED);
    ALIASES
        .iter()
        .find(|(alias, recipe)| Some(*alias) == managed || *recipe == name)
        .map(|(_, recipe)| *recipe)
}

/// The operator's names that answer to `name`, best first.
pub fn candidates(name: &str) -> impl Iterator<Item = &str> {
    let recipe = recipe_of(name);
    let default = recipe.filter(|recipe| IN_DEFAULT.contains(recipe)).map(|_| DEFAULT_RECIPE);
    [Some(name), recipe.filter(|recipe| *recipe != name), default].into_iter().flatten()
}

/// The recipe to advise for a missing image: the default if that will do, since it answers to the most names.
pub fn recipe_to_build(name: &str) -> Option<&str> {
    recipe_of(name).and(candidates(name).last())
}

/// The runtime whose layout an image's name asks for.
pub fn runtime_of(name: &str) -> Option<&'static str> {
    recipe_of(name).filter(|_| name.contains(":al-"))
}

pub fn runtime_directory(runtime: &str) -> Option<&'static str> {
    RUNTIMES.iter().find(|(known, _)| *known == runtime).map(|(_, directory)| *directory)
}
