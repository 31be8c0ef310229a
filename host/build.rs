//! Builds each `cdylib` in `plugins/` as WebAssembly, without and with the interpreter of scripts, and lists the
//! results in `$OUT_DIR/bundled.rs`. It also has the linker put `kafka/ffi/gate.rs` in front of parts of librdkafka.

use std::error::Error;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

const TARGET: &str = "wasm32-unknown-unknown";
/// All that the plugins are made of.
const SOURCES: [&str; 6] = ["Cargo.toml", "Cargo.lock", "host/build.rs", "wit", "guest-sdk/rust", "plugins"];

/// Names the one plugin to build, without the interpreter. `./dev demo` sets it.
const ONLY_PLUGIN: &str = "PENSTOCK_ONLY_PLUGIN";
/// The functions of librdkafka that `src/kafka/ffi/gate.rs` wraps.
const GATED: [&str; 11] = [
    "rd_buf_destroy",
    "rd_buf_push0",
    "rd_buf_write_ensure_contig",
    "rd_gz_decompress",
    "rd_kafka_err2str",
    "rd_kafka_interceptors_on_thread_start",
    "rd_kafka_lz4_decompress",
    "rd_kafka_snappy_java_uncompress",
    "rd_kafka_snappy_uncompress",
    "rd_kafka_zstd_decompress",
    "rd_slice_crc32c",
];

/// Enough for a usual chunk. Memory that an instance grows by is mapped and unmapped again for each chunk.
const HEAP_BYTES: usize = 2560 << 10;

const PLAIN: &str = "wasm";
const WITH_INTERPRETER: &str = "script.wasm";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    GATED.iter().for_each(|function| println!("cargo::rustc-link-arg-bins=-Wl,--wrap={function}"));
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
    let mut digest = DefaultHasher::new();
    rustc(&["-vV"])?.hash(&mut digest);
    println!("cargo::rerun-if-env-changed={ONLY_PLUGIN}");
    let only = env::var(ONLY_PLUGIN).ok();
    only.hash(&mut digest);
    let (names, kinds) = match only {
        Some(name) => (vec![name], [PLAIN; 2]),
        None => (plugin_names(&root.join("plugins"))?, [PLAIN, WITH_INTERPRETER]),
    };
    for source in SOURCES {
        println!("cargo::rerun-if-changed={}", root.join(source).display());
        hash_contents(&root.join(source), &mut digest)?;
    }
    // Beside the profiles' folders, so that all of them, and clippy, share it.
    let target_dir = out.ancestors().nth(4).unwrap_or(&out).join("plugins");
    // Cargo goes by file times, and would optimise every plugin again after a fresh checkout or a change of branch.
    let finished = target_dir.join(format!("finished/{:016x}", digest.finish()));
    if !finished.is_dir() {
        build_all(root, &target_dir, &names, kinds, &finished)?;
    }

    let mut entries = String::new();
    for name in names {
        entries += &format!("    ({name:?}");
        for file in kinds.map(|ending| format!("{name}.{ending}")) {
            fs::copy(finished.join(&file), out.join(&file))?;
            entries += &format!(", include_bytes!({:?}) as &[u8]", out.join(file));
        }
        entries += "),\n";
    }
    Ok(fs::write(out.join("bundled.rs"), format!("&[\n{entries}]\n"))?)
}

fn hash_contents(path: &Path, digest: &mut DefaultHasher) -> Result<()> {
    path.file_name().hash(digest);
    if path.is_file() {
        fs::read(path)?.hash(digest);
    } else if path.is_dir() {
        let mut entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        entries.sort();
        entries.iter().try_for_each(|entry| hash_contents(entry, digest))?;
    }
    Ok(())
}

/// `finished` appears whole or not at all.
fn build_all(root: &Path, target_dir: &Path, names: &[String], kinds: [&str; 2], finished: &Path) -> Result<()> {
    let draft = finished.with_extension(std::process::id().to_string());
    fs::create_dir_all(&draft)?;
    // Cargo gives both kinds the same file names, so another build must not come between it and the copy.
    let lock = fs::File::create(target_dir.join("build.lock"))?;
    lock.lock()?;
    for ending in kinds {
        build(root, target_dir, names, ending == WITH_INTERPRETER)?;
        for name in names {
            let built = target_dir.join(format!("{TARGET}/plugin/penstock_plugin_{}.wasm", name.replace('-', "_")));
            fs::copy(&built, draft.join(format!("{name}.{ending}")))
                .map_err(|error| format!("{}: {error}", built.display()))?;
        }
    }
    // Another build may have got there first.
    Ok(fs::rename(&draft, finished).or_else(|error| if finished.is_dir() { Ok(()) } else { Err(error) })?)
}

fn path_from(variable: &str) -> Result<PathBuf> {
    Ok(env::var_os(variable).ok_or_else(|| format!("cargo did not set {variable}"))?.into())
}

fn plugin_names(folder: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if fs::read_to_string(entry.path().join("Cargo.toml")).is_ok_and(|manifest| manifest.contains("cdylib")) {
            names.push(entry.file_name().to_string_lossy().into_owned());
        }
    }
    names.sort();
    Ok(names)
}

fn rustc(arguments: &[&str]) -> Result<String> {
    Ok(String::from_utf8(Command::new(path_from("RUSTC")?).args(arguments).output()?.stdout)?)
}

fn build(root: &Path, target_dir: &Path, names: &[String], has_interpreter: bool) -> Result<()> {
    if !Path::new(rustc(&["--print", "target-libdir", "--target", TARGET])?.trim()).is_dir() {
        return Err(
            format!("the bundled plugins need Rust's WebAssembly target: run `rustup target add {TARGET}`").into()
        );
    }
    let mut cargo = Command::new(path_from("CARGO")?);
    cargo.current_dir(root).args(["build", "--profile", "plugin", "--target", TARGET, "--target-dir"]).arg(target_dir);
    cargo.args(names.iter().map(|name| format!("--package=penstock-plugin-{name}")));
    if has_interpreter {
        // Link-time optimisation would compile the interpreter again for each plugin.
        cargo.arg("--features=penstock-formats/interpreter").env("CARGO_PROFILE_PLUGIN_LTO", "off");
    }
    // The outer build's flags are for the host's processor, its wrapper may be clippy, and it holds its folders' locks.
    cargo
        .env("CARGO_ENCODED_RUSTFLAGS", format!("-Ctarget-feature=+simd128\x1f-Clink-arg=--initial-heap={HEAP_BYTES}"));
    cargo.env("CARGO_BUILD_BUILD_DIR", target_dir).env_remove("RUSTC_WORKSPACE_WRAPPER");
    // Cargo reads this script's own output as instructions.
    if cargo.stdout(std::io::stderr()).status()?.success() {
        Ok(())
    } else {
        Err("the bundled plugins did not compile: the compiler's messages are below".into())
    }
}
