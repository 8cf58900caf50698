//! Cargo would not notice a file that is added to a folder that is compiled in.

fn main() {
    println!("cargo::rerun-if-changed=.");
}
