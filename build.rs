//! Cargo cannot see what `include_dir!` reads, so it is told.

fn main() {
    for folder in ["registry", "launchers", "exports"] {
        println!("cargo::rerun-if-changed={folder}");
    }
}
