//! How each language's project becomes WebAssembly.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

use anyhow::{Context, bail, ensure};
use wit_component::StringEncoding;

use crate::cli::plugin::language::{Language, SDK_FOLDER, WIT};

const RUST_TARGET: &str = "wasm32-unknown-unknown";
const INSTALL_RUST: &str = "install Rust with rustup, then run `rustup target add wasm32-unknown-unknown`";
const INSTALL_PYTHON: &str = "install Python 3.9 or newer (on Debian, `apt-get install python3-venv`)";
const INSTALL_NODE: &str = "install Node.js 20 or newer, with npm";
const INSTALL_GO: &str = "install Go 1.24 or newer";
const INSTALL_ZIG: &str =
    "install Zig, whose `zig cc` compiles C to WebAssembly, as with `pip install ziglang==0.17.1`";

pub fn rust(project: &Path, output: &Path) -> anyhow::Result<()> {
    let mut rustc = tool("rustc", project);
    rustc.args(["--print", "target-libdir", "--target", RUST_TARGET]);
    let has_target = Path::new(run(rustc.stdout(Stdio::piped()), INSTALL_RUST)?.trim()).is_dir();
    ensure!(has_target, "Rust lacks its WebAssembly target: run `rustup target add {RUST_TARGET}`");
    let mut cargo = tool(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()), project);
    cargo.args(["build", "--release", "--lib", "--target", RUST_TARGET, "--message-format=json-render-diagnostics"]);
    // In a shared folder, cargo could take the build of another project named `plugin` for this one's.
    cargo.arg("--target-dir").arg(project.join("target"));
    let messages = run(cargo.stdout(Stdio::piped()), INSTALL_RUST)?;
    let module = messages
        .lines()
        .rev()
        .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok()?["filenames"].as_array().cloned())
        .flatten()
        .find_map(|file| file.as_str().filter(|file| file.ends_with(".wasm")).map(PathBuf::from))
        .context("cargo built no .wasm file: Cargo.toml needs `crate-type = [\"cdylib\"]` under [lib]")?;
    fs::copy(module, output)?;
    Ok(())
}

/// Uses the project's `.venv`. Without one, it uses a componentize-py that is installed, or else makes one.
pub fn python(project: &Path, output: &Path) -> anyhow::Result<()> {
    const TOOL: &str = "componentize-py";
    let venv = project.join(".venv");
    let mut componentize = tool(TOOL, project);
    if venv.exists() || !works(tool(TOOL, project).arg("--version")) {
        fill_venv(project, &venv)?;
        componentize = tool(venv.join("bin").join(TOOL), project);
        componentize.env("VIRTUAL_ENV", &venv);
    }
    let sdk = Path::new(SDK_FOLDER);
    componentize.args(["--quiet", "--world", "plugin", "--wit-path"]).arg(sdk.join("wit"));
    componentize.args(["componentize", "penstock_component", "--python-path"]).arg(sdk.join("python"));
    componentize.args(["--python-path", ".", "--output"]).arg(output);
    run(&mut componentize, "add componentize-py to requirements.txt").map(drop)
}

fn fill_venv(project: &Path, venv: &Path) -> anyhow::Result<()> {
    const REQUIREMENTS: &str = "requirements.txt";
    Language::Python.supply(project, REQUIREMENTS)?;
    let (wanted, installed) = (project.join(REQUIREMENTS), venv.join(REQUIREMENTS));
    if fs::read(&installed).ok() == Some(fs::read(&wanted)?) {
        return Ok(());
    }
    eprintln!("Installing {REQUIREMENTS} into {}", venv.display());
    let pip = venv.join("bin/pip");
    if !pip.exists() {
        run(tool("python3", project).args(["-m", "venv"]).arg(venv), INSTALL_PYTHON)?;
    }
    let install = ["install", "--quiet", "--disable-pip-version-check", "-r", REQUIREMENTS];
    run(tool(pip, project).args(install), INSTALL_PYTHON)?;
    fs::copy(wanted, installed)?;
    Ok(())
}

pub fn javascript(project: &Path, source: &str, output: &Path) -> anyhow::Result<()> {
    let is_installed =
        |package: &str| project.ancestors().any(|folder| folder.join("node_modules").join(package).exists());
    if !is_installed("@bytecodealliance/componentize-js") || !is_installed("esbuild") {
        Language::Js.supply(project, "package.json")?;
        eprintln!("Installing package.json's packages into {}", project.join("node_modules").display());
        let install = ["install", "--include=dev", "--ignore-scripts", "--no-audit", "--no-fund"];
        run(tool("npm", project).args(install), INSTALL_NODE)?;
    }
    let sdk = Path::new(SDK_FOLDER);
    let mut node = tool("node", project);
    run(node.arg(sdk.join("js/build.mjs")).arg(source).arg(sdk.join("wit/plugin.wit")).arg(output), INSTALL_NODE)
        .map(drop)
}

pub fn go(project: &Path, output: &Path) -> anyhow::Result<()> {
    let mut go = tool("go", project);
    go.envs([("GOOS", "wasip1"), ("GOARCH", "wasm"), ("CGO_ENABLED", "0")]);
    // The SDK's `cabi_realloc` needs one private function of the runtime.
    go.args(["build", "-buildmode=c-shared", "-trimpath", "-buildvcs=false", "-ldflags=-s -checklinkname=0", "-o"]);
    run(go.arg(output), INSTALL_GO)?;
    declare_world(output)
}

pub fn c(project: &Path, output: &Path) -> anyhow::Result<()> {
    let spellings: [(&str, &[&str]); 3] = [("zig", &[]), ("python-zig", &[]), ("python3", &["-m", "ziglang"])];
    let Some((program, lead)) =
        spellings.into_iter().find(|(program, lead)| works(tool(program, project).args(*lead).arg("version")))
    else {
        bail!("there is no `zig` on the PATH: {INSTALL_ZIG}");
    };
    let sdk = Path::new(SDK_FOLDER).join("c");
    let mut zig = tool(program, project);
    zig.args(lead).args(["cc", "--target=wasm32-wasi", "-mexec-model=reactor", "-O2", "-msimd128", "-s"]);
    zig.args(["-Wl,-z,stack-size=1048576", "-I"]).arg(&sdk).arg("-o").arg(output);
    let flags = fs::read_to_string(project.join("compile_flags.txt")).unwrap_or_default();
    zig.args(flags.lines().map(str::trim).filter(|flag| !flag.is_empty()));
    for folder in [Path::new("."), &sdk] {
        let mut files: Vec<_> =
            project.join(folder).read_dir()?.flatten().map(|file| folder.join(file.file_name())).collect();
        files.sort();
        zig.args(files.iter().filter(|file| file.extension() == Some("c".as_ref())));
    }
    run(&mut zig, INSTALL_ZIG)?;
    declare_world(output)
}

/// Adds the section that wit-bindgen would, which spares Go and C authors that tool.
fn declare_world(module: &Path) -> anyhow::Result<()> {
    let mut resolve = wit_parser::Resolve::default();
    let package = resolve.push_str("plugin.wit", WIT)?;
    let world = resolve.select_world(&[package], None)?;
    let mut bytes = fs::read(module)?;
    wit_component::embed_component_metadata(&mut bytes, &resolve, world, StringEncoding::UTF8)?;
    Ok(fs::write(module, bytes)?)
}

fn tool(program: impl AsRef<OsStr>, project: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(project).stdin(Stdio::null()).stdout(io::stderr()).stderr(Stdio::inherit());
    command
}

fn works(command: &mut Command) -> bool {
    command.stdout(Stdio::null()).stderr(Stdio::null()).status().is_ok_and(|status| status.success())
}

/// Gives the standard output, if that was piped.
fn run(command: &mut Command, remedy: &str) -> anyhow::Result<String> {
    let program = command.get_program().display().to_string();
    match command.output() {
        Ok(done) if done.status.success() => Ok(String::from_utf8_lossy(&done.stdout).into_owned()),
        Ok(done) => bail!("`{program}` failed ({}); its messages are above", done.status),
        Err(error) if error.kind() == io::ErrorKind::NotFound => bail!("`{program}` was not found: {remedy}"),
        Err(error) => Err(error).with_context(|| format!("cannot run `{program}`")),
    }
}
