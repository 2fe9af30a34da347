//! What libpq reads beside the connection string: variables, the service file and the password file.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::conninfo::{Conninfo, KEYWORDS};

/// Debian's folder for `pg_service.conf`, then Red Hat's.
const SYSTEM_FOLDERS: [&str; 2] = ["/etc/postgresql-common", "/etc"];

/// The process's environment and files, so that tests can supply their own.
pub(super) trait Environment {
    fn variable(&self, name: &str) -> Option<String>;
    fn home(&self) -> Option<PathBuf>;
    fn user(&self) -> Option<String>;
    /// The permission bits of a file or folder that exists.
    fn mode(&self, path: &Path) -> Option<u32>;
    fn text(&self, path: &Path) -> Option<String>;

    fn in_home(&self, name: &str) -> Option<PathBuf> {
        Some(self.home()?.join(name))
    }
}

pub(super) struct ThisProcess;

impl Environment for ThisProcess {
    fn variable(&self, name: &str) -> Option<String> {
        std::env::var(name).ok().filter(|value| !value.is_empty())
    }

    fn home(&self) -> Option<PathBuf> {
        std::env::home_dir()
    }

    fn user(&self) -> Option<String> {
        whoami::username().ok()
    }

    fn mode(&self, path: &Path) -> Option<u32> {
        Some(path.metadata().ok()?.permissions().mode())
    }

    fn text(&self, path: &Path) -> Option<String> {
        Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).into_owned())
    }
}

/// Fills in what the string leaves out: first from its service, then from the `PG*` variables.
pub(super) fn complete(given: &Conninfo, env: &impl Environment) -> Result<Conninfo, String> {
    let mut variables = Conninfo::default();
    for (keyword, variable) in KEYWORDS {
        if let Some(value) = variable.and_then(|name| env.variable(name)) {
            variables.set(keyword, value)?;
        }
    }
    let service = match given.clone().or(variables.clone()).get("service") {
        Some(name) => find_service(name, env)?,
        None => Conninfo::default(),
    };
    Ok(given.clone().or(service).or(variables))
}

fn find_service(name: &str, env: &impl Environment) -> Result<Conninfo, String> {
    let own = env.variable("PGSERVICEFILE").map(PathBuf::from).or_else(|| env.in_home(".pg_service.conf"));
    let folders = env.variable("PGSYSCONFDIR").map_or(SYSTEM_FOLDERS.map(String::from).into(), |one| vec![one]);
    let files: Vec<_> = own.into_iter().chain(folders.iter().map(|at| Path::new(at).join("pg_service.conf"))).collect();
    for file in &files {
        let found = read_service(name, &env.text(file).unwrap_or_default());
        if let Some(service) = found.map_err(|problem| format!("{}, {problem}", file.display()))? {
            return Ok(service);
        }
    }
    let files: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
    Err(format!("the service `{name}` is in no readable file of {}", files.join(", ")))
}

fn read_service(name: &str, text: &str) -> Result<Option<Conninfo>, String> {
    let header = format!("[{name}]");
    let mut lines = lines(text).map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    if !lines.any(|(line, _)| line.starts_with(&header)) {
        return Ok(None);
    }
    let mut service = Conninfo::default();
    for (line, number) in lines.take_while(|(line, _)| !line.starts_with('[')) {
        let (keyword, value) = line.split_once('=').ok_or(format!("line {number}: expected keyword=value"))?;
        let mut setting = Conninfo::default();
        setting.set(keyword.trim(), value.trim().to_owned()).map_err(|problem| format!("line {number}: {problem}"))?;
        service = service.or(setting);
    }
    Ok(Some(service))
}

/// The password file's first match for a host, port, database and user.
pub(super) fn saved_password(conninfo: &Conninfo, login: [&str; 4], env: &impl Environment) -> Option<String> {
    let file = conninfo.get("passfile").map(PathBuf::from).or_else(|| env.in_home(".pgpass"))?;
    if env.mode(&file)? & 0o077 != 0 {
        tracing::warn!(
            "ignoring the password file {}, which others have access to; run chmod 600 on it",
            file.display()
        );
        return None;
    }
    lines(&env.text(&file)?).filter(|line| !line.starts_with('#')).find_map(|line| {
        let fields = password_fields(line);
        let matches = fields.iter().zip(login).all(|(field, wanted)| field == "*" || field == wanted);
        fields.into_iter().nth(login.len()).filter(|_| matches)
    })
}

fn password_fields(line: &str) -> Vec<String> {
    let (mut fields, mut field) = (Vec::new(), String::new());
    let mut chars = line.chars();
    while let Some(next) = chars.next() {
        match next {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(chars.next().unwrap_or('\\')),
            other => field.push(other),
        }
    }
    fields.push(field);
    fields
}

fn lines(text: &str) -> std::str::Lines<'_> {
    text.trim_start_matches('\u{feff}').lines()
}
