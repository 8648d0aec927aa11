//! Compiles `kernels/` with NVRTC, and writes the table of images that the extension embeds.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_int, c_void};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs, ptr, thread};

use libloading::Library;

/// A cubin runs on later minor versions too. The PTX is for GPUs newer than all of these.
const ALL_TARGETS: &str = "sm_75 sm_80 sm_90 sm_100 sm_120 compute_90";

type Sources = BTreeMap<String, String>;
type Program = *mut c_void;

struct Nvrtc {
    library: Library,
    _builtins: Library,
}

impl Nvrtc {
    /// Loads the copy in the Python package `nvidia-cuda-nvrtc-cu12`, a build requirement.
    fn load() -> Self {
        let python = env::var("PYO3_PYTHON").unwrap_or("python3".into());
        let found = Command::new(&python)
            .args(["-c", "import nvidia.cuda_nvrtc as p; print(p.__path__[0], end='')"])
            .output()
            .expect("cannot run Python");
        assert!(found.status.success(), "{python} lacks nvidia-cuda-nvrtc-cu12; build with `make` or `pip`");
        let folder = PathBuf::from(String::from_utf8(found.stdout).unwrap()).join("lib");
        // SAFETY: NVRTC has no initialiser that needs anything of its host.
        let open = |name| unsafe { Library::new(folder.join(name)) }.expect("cannot load NVRTC");
        Self { _builtins: open("libnvrtc-builtins.so.12.9"), library: open("libnvrtc.so.12") }
    }

    fn function<F: Copy>(&self, name: &str) -> F {
        // SAFETY: each caller gives the signature that nvrtc.h declares.
        *unsafe { self.library.get::<F>(name) }.unwrap()
    }

    fn output(&self, program: Program, what: &str) -> Vec<u8> {
        let size_of: extern "C" fn(Program, &mut usize) -> c_int = self.function(&format!("nvrtcGet{what}Size"));
        let get: extern "C" fn(Program, *mut u8) -> c_int = self.function(&format!("nvrtcGet{what}"));
        let mut size = 0;
        size_of(program, &mut size);
        let mut bytes = vec![0; size];
        get(program, bytes.as_mut_ptr());
        bytes
    }

    fn compile(&self, name: &str, sources: &Sources, target: &str) -> Vec<u8> {
        type Texts = *const *const c_char;
        let create: extern "C" fn(&mut Program, *const c_char, *const c_char, c_int, Texts, Texts) -> c_int =
            self.function("nvrtcCreateProgram");
        let compile: extern "C" fn(Program, c_int, Texts) -> c_int = self.function("nvrtcCompileProgram");
        // A build script is short-lived, so these strings are never freed.
        let text = |text: &str| CString::new(text).unwrap().into_raw().cast_const();
        let (names, bodies): (Vec<_>, Vec<_>) = sources.iter().map(|(name, body)| (text(name), text(body))).unzip();
        let mut options =
            vec![text("--std=c++17"), text("-default-device"), text(&format!("--gpu-architecture={target}"))];
        if env::var_os("CARGO_FEATURE_BOUNDS_CHECKS").is_some() {
            options.extend([text("-DWARPQUET_BOUNDS_CHECKS"), text("-lineinfo")]);
        }
        let mut program = ptr::null_mut();
        create(&mut program, text(&sources[name]), text(name), names.len() as c_int, bodies.as_ptr(), names.as_ptr());
        let status = compile(program, options.len() as c_int, options.as_ptr());
        assert!(status == 0, "{}", String::from_utf8_lossy(&self.output(program, "ProgramLog")));
        self.output(program, if target.starts_with("sm_") { "CUBIN" } else { "PTX" })
    }
}

fn abi_header(path: &Path) -> String {
    let mut config = cbindgen::Config { no_includes: true, pragma_once: true, ..Default::default() };
    config.export.exclude.push("Span".into());
    // No function mentions the types, so each must be asked for.
    let abi = fs::read_to_string(path).unwrap();
    let declared = abi.lines().filter_map(|line| line.strip_prefix("pub struct ").or(line.strip_prefix("pub enum ")));
    config.export.include = declared.map(|rest| rest.split([' ', '<']).next().unwrap().into()).collect();
    let mut header = Vec::new();
    cbindgen::Builder::new().with_config(config).with_src(path).generate().unwrap().write(&mut header);
    String::from_utf8(header).unwrap()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

fn read_sources() -> Sources {
    let name = |path: &Path| path.strip_prefix("kernels").unwrap().to_str().unwrap().to_owned();
    let files = entries(Path::new("kernels")).filter(|path| path.is_dir()).flat_map(|folder| entries(&folder));
    files.map(|path| (name(&path), fs::read_to_string(&path).unwrap())).collect()
}

fn hash_with_includes(name: &str, sources: &Sources, hasher: &mut DefaultHasher) {
    sources[name].hash(hasher);
    for included in sources[name].lines().filter_map(|line| line.strip_prefix("#include \"")) {
        hash_with_includes(included.trim_end_matches('"'), sources, hasher);
    }
}

fn main() {
    println!("cargo::rerun-if-changed=kernels");
    println!("cargo::rerun-if-changed=src/cuda/abi");
    println!("cargo::rerun-if-env-changed=WARPQUET_TARGETS");
    let out = PathBuf::from(env::var("OUT_DIR").unwrap());
    let targets = env::var("WARPQUET_TARGETS").unwrap_or(ALL_TARGETS.into());
    let mut sources = read_sources();

    // Images are kept beside the build's products, where clippy and the tests share them, and the simulator
    // finds the headers.
    let features = if env::var_os("CARGO_FEATURE_BOUNDS_CHECKS").is_some() { "checked" } else { "plain" };
    let cache = out.ancestors().nth(3).unwrap().join("kernels");
    fs::create_dir_all(cache.join("abi")).unwrap();
    for path in entries(Path::new("src/cuda/abi")).filter(|path| !path.ends_with("mod.rs")) {
        let (name, header) = (format!("abi/{}.h", path.file_stem().unwrap().display()), abi_header(&path));
        if !fs::read_to_string(cache.join(&name)).is_ok_and(|written| written == header) {
            fs::write(cache.join(&name), &header).unwrap();
        }
        sources.insert(name, header);
    }

    let (mut table, mut missing) = (String::new(), Vec::new());
    for name in sources.keys().filter(|name| name.ends_with(".cu")) {
        let module = Path::new(name).file_stem().unwrap().to_str().unwrap();
        let mut hasher = DefaultHasher::new();
        hash_with_includes(name, &sources, &mut hasher);
        for target in targets.split_whitespace() {
            let path = cache.join(format!("{module}-{:016x}-{features}.{target}", hasher.finish()));
            let code = format!("&Aligned(*include_bytes!({path:?}))");
            table += &format!("Image {{ module: {module:?}, target: {target:?}, code: {code} }},\n");
            missing.extend((!path.exists()).then_some((name, target, path)));
        }
    }
    fs::write(out.join("images.rs"), format!("&[\n{table}]")).unwrap();

    let (nvrtc, missing) = (Nvrtc::load(), Mutex::new(missing));
    let next = || missing.lock().unwrap().pop();
    thread::scope(|scope| {
        for _ in 0..env::var("NUM_JOBS").unwrap().parse().unwrap() {
            scope.spawn(|| {
                while let Some((name, target, path)) = next() {
                    let unfinished = path.with_added_extension("part");
                    fs::write(&unfinished, nvrtc.compile(name, &sources, target)).unwrap();
                    fs::rename(unfinished, path).unwrap();
                }
            });
        }
    });
}
