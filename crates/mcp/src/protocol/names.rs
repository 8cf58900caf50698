//! How a server's name and a tool's make one that every host accepts.

use gateway_base::files;

pub const SEPARATOR: &str = "__";
/// Model APIs take 64 characters, of which a host's prefix, `mcp__gateway__`, may use 14.
const MAX_LISTED_LENGTH: usize = 50;
const HASH_LENGTH: usize = 8;

/// Whether `name` has the prefix of `server`, as written or as it is listed.
pub fn could_name(server: &str, name: &str) -> bool {
    let prefix = format!("{server}{SEPARATOR}");
    let listed: String =
        prefix.chars().map(safe).take(MAX_LISTED_LENGTH - HASH_LENGTH - 1).collect();
    name.starts_with(&prefix) || name.starts_with(&listed)
}

pub fn full(server: &str, own_name: &str) -> String {
    format!("{server}{SEPARATOR}{own_name}")
}

/// What Claude Code calls a tool whose server it has mounted itself.
pub fn claudes(server: &str, own_name: &str) -> String {
    format!("mcp__{}", plain(&full(server, own_name)))
}

/// With `_` for each character that a model's API does not take in a name.
pub fn plain(name: &str) -> String {
    name.chars().map(safe).collect()
}

/// Depends on nothing but its two arguments, so adding a server renames nothing.
pub fn listed(server: &str, own_name: &str) -> String {
    let name = full(server, own_name);
    if is_plain(server) && name.len() <= MAX_LISTED_LENGTH && name.chars().all(|c| safe(c) == c) {
        return name;
    }
    let stem: String = name.chars().map(safe).take(MAX_LISTED_LENGTH - HASH_LENGTH - 1).collect();
    format!("{stem}_{}", &files::digest([server, own_name])[..HASH_LENGTH])
}

/// Whether it is clear where this server's name ends and a tool's begins.
pub fn is_plain(server: &str) -> bool {
    !server.contains(SEPARATOR) && !server.ends_with('_')
}

fn safe(c: char) -> char {
    if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PART: &str = "[ab_.]{1,3}|[a-z_./ é-]{20,70}";

    proptest! {
        #![proptest_config(gateway_testing::seeded())]

        #[test]
        fn listed_names_suit_every_host_and_never_collide(
            pairs in prop::collection::hash_set((PART, PART), 1..40)
        ) {
            let mut seen = std::collections::HashSet::new();
            for (server, tool) in &pairs {
                let name = listed(server, tool);
                prop_assert!(name.len() <= MAX_LISTED_LENGTH);
                prop_assert!(name.bytes().all(|c| c.is_ascii_alphanumeric() || b"_-".contains(&c)));
                prop_assert!(could_name(server, &name));
                prop_assert!(seen.insert(name));
            }
        }
    }
}
