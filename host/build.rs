//! Builds each folder in `plugins/` as WebAssembly, and lists the results in `$OUT_DIR/bundled.rs`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

const TARGET: &str = "wasm32-unknown-unknown";
/// What every plugin is made of, besides its own folder.
const SHARED_SOURCES: [&str; 7] = [
    "Cargo.toml",
    "Cargo.lock",
    "wit",
    "guest-sdk/rust/columns/Cargo.toml",
    "guest-sdk/rust/columns/src",
    "guest-sdk/rust/sdk/Cargo.toml",
    "guest-sdk/rust/sdk/src",
];

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    match bundle() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            println!("cargo::error={error}");
            ExitCode::FAILURE
        }
    }
}

fn bundle() -> Result<()> {
    let (host, out) = (path_from("CARGO_MANIFEST_DIR")?, path_from("OUT_DIR")?);
    let root = host.parent().ok_or("the host has no workspace around it")?;
    for source in SHARED_SOURCES.into_iter().chain(["plugins"]) {
        println!("cargo::rerun-if-changed={}", root.join(source).display());
    }
    let names = plugin_names(&root.join("plugins"))?;
    // Beside the profiles' folders, so that all of them, and clippy, share it.
    let target_dir = out.ancestors().nth(4).unwrap_or(&out).join("plugins");
    require_target()?;
    build(root, &target_dir, &names)?;

    let mut entries = String::new();
    for name in names {
        let built = target_dir.join(format!("{TARGET}/plugin/penstock_plugin_{}.wasm", name.replace('-', "_")));
        let copy = out.join(format!("{name}.wasm"));
        fs::copy(&built, &copy).map_err(|error| format!("{}: {error}", built.display()))?;
        entries += &format!("    ({name:?}, include_bytes!({copy:?}) as &[u8]),\n");
    }
    Ok(fs::write(out.join("bundled.rs"), format!("&[\n{entries}]\n"))?)
}

fn path_from(variable: &str) -> Result<PathBuf> {
    Ok(env::var_os(variable).ok_or_else(|| format!("cargo did not set {variable}"))?.into())
}

fn plugin_names(folder: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.path().join("Cargo.toml").is_file() {
            names.push(entry.file_name().to_string_lossy().into_owned());
        }
    }
    names.sort();
    Ok(names)
}

fn require_target() -> Result<()> {
    let printed = Command::new(path_from("RUSTC")?).args(["--print", "target-libdir", "--target", TARGET]).output()?;
    if Path::new(String::from_utf8_lossy(&printed.stdout).trim()).is_dir() {
        return Ok(());
    }
    Err(format!("the bundled plugins need Rust's WebAssembly target: run `rustup target add {TARGET}`").into())
}

fn build(root: &Path, target_dir: &Path, names: &[String]) -> Result<()> {
    let mut cargo = Command::new(path_from("CARGO")?);
    cargo.current_dir(root).args(["build", "--profile", "plugin", "--target", TARGET, "--target-dir"]).arg(target_dir);
    cargo.args(names.iter().map(|name| format!("--package=penstock-plugin-{name}")));
    // The outer build's flags are for the host's processor, its wrapper may be clippy, and it holds its folders' locks.
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+simd128");
    cargo.env("CARGO_BUILD_BUILD_DIR", target_dir).env_remove("RUSTC_WORKSPACE_WRAPPER");
    // Cargo reads this script's own output as instructions.
    if cargo.stdout(std::io::stderr()).status()?.success() {
        Ok(())
    } else {
        Err("the bundled plugins did not compile: the compiler's messages are below".into())
    }
}
