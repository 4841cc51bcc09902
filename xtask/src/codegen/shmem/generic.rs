//! Writes the generic forms: `_Generic` macros for C, and overloads for C++.

use std::collections::HashSet;

use super::header::guarded;
use super::table::{Family, Function, Table};

const C_START: &str = "\
#elif (defined(__STDC_VERSION__) && __STDC_VERSION__ >= 201112L) || defined(__clang__) || __GNUC__ >= 5

#define SKEIN_SHMEM_FIRST(first, ...) first
#define SKEIN_SHMEM_FIFTH(first, second, third, fourth, fifth, ...) fifth

/* What a pointer of a type that has no routine selects. It takes no arguments, so the call fails. */
void skein_shmem_unsupported_type(void);

#define shmem_sync(...) \\
    SKEIN_SHMEM_FIFTH(__VA_ARGS__, shmem_sync, shmem_sync, shmem_sync, shmem_team_sync, 0)(__VA_ARGS__)
";

pub fn render(table: &Table) -> String {
    let families = || table.families.iter().filter(|family| family.generic);
    let declared: HashSet<_> = table.functions().map(|f| f.prototype(&f.name())).collect();

    let mut text = "#if defined(__cplusplus)\nextern \"C++\" {\n\n".to_owned();
    text += "inline int shmem_sync(shmem_team_t team) { return shmem_team_sync(team); }\n";
    for function in families().flat_map(choices) {
        let prototype = function.prototype(&function.family.name());
        // A few deprecated functions of `long` have the generic name.
        if !declared.contains(&prototype) {
            let arguments: Vec<_> = function.parameters().into_iter().map(|p| p.name).collect();
            let call = format!("{}({})", function.name(), arguments.join(", "));
            text += &format!("SKEIN_SHMEM_EXTENSION inline {prototype} {{ return {call}; }}\n");
        }
    }
    text += "\n}\n";
    text += C_START;
    text.extend(families().map(selection));
    text += "\n#endif\n";
    guarded("shmem_generic", "The generic forms of OpenSHMEM. Include shmem.h for them.", &text)
}

/// The members of a family that C can tell apart by type.
fn choices(family: &Family) -> impl Iterator<Item = Function<'_>> {
    let mut seen = HashSet::new();
    family.functions().filter(move |function| {
        function.of.is_some_and(|of| of.c != "void" && seen.insert((&of.base, function.with_ctx)))
    })
}

fn selection(family: &Family) -> String {
    let pointer = family.parameters().iter().find(|p| p.c.contains('T')).map_or("", |p| &*p.c);
    let select = |with_ctx: bool, on: &str, otherwise: &str| {
        let mut text = format!("_Generic({on}, \\\n");
        for function in choices(family).filter(|function| function.with_ctx == with_ctx) {
            let (c, name) = (function.c_type(pointer), function.name());
            text += &format!("    {c}: {name}, \\\n");
            if let Some(mutable) = c.strip_prefix("const ") {
                text += &format!("    {mutable}: {name}, \\\n");
            }
        }
        format!("{text}    {otherwise})")
    };
    let (first, second) = ("(first)", "(SKEIN_SHMEM_FIRST(__VA_ARGS__, 0))");
    let unsupported = "default: skein_shmem_unsupported_type";
    let function = if family.has_ctx {
        select(false, first, &format!("shmem_ctx_t: {}", select(true, second, unsupported)))
    } else if family.parameters()[0].c == "shmem_team_t" {
        select(false, second, unsupported)
    } else {
        select(false, first, unsupported)
    };
    let name = family.name();
    format!("\n#define {name}(first, ...) (SKEIN_SHMEM_EXTENSION {function})(first, __VA_ARGS__)\n")
}
