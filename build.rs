fn main() {
    // The compiler tracks the embedded files, but not that one was added or removed.
    println!("cargo::rerun-if-changed=templates");
}
