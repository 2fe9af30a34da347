//! Where a dump goes. The format has no end mark, so two things keep an unfinished dump from looking complete:
//! a file gets its name only when it is whole, and the last byte is always held back, so that an item is cut off.

use std::fs::{File, OpenOptions};
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use replay_common::{AtomicFile, Error};

pub(super) struct Output {
    pub sink: Arc<Mutex<Sink>>,
    /// `None` for a pipe.
    atomic: Option<AtomicFile>,
}

pub(super) struct Sink {
    name: String,
    file: File,
    compressor: Option<zstd::Encoder<'static, File>>,
    held_back: Option<u8>,
}

impl Output {
    pub(super) fn create(path: &Path) -> Result<Self, Error> {
        let name = path.display().to_string();
        let create = || -> io::Result<Self> {
            let (file, atomic) = open(path)?;
            let is_compressed = path.extension().is_some_and(|extension| extension == "zst");
            let mut compressor = is_compressed.then(|| zstd::Encoder::new(file.try_clone()?, 0)).transpose()?;
            compressor.iter_mut().try_for_each(|compressor| compressor.include_checksum(true))?;
            let sink = Sink { name: name.clone(), file, compressor, held_back: None };
            Ok(Self { sink: Arc::new(Mutex::new(sink)), atomic })
        };
        create().map_err(|error| failed(&name, &error))
    }

    pub(super) fn is_pipe(&self) -> bool {
        self.atomic.is_none()
    }

    pub(super) fn finish(self) -> Result<(), Error> {
        let sink = &mut *self.sink.lock();
        let finish = || -> io::Result<()> {
            let last = sink.held_back.take();
            sink.write(last.as_slice())?;
            sink.compressor.take().map(zstd::Encoder::finish).transpose()?;
            self.atomic.map_or(Ok(()), AtomicFile::commit)
        };
        finish().map_err(|error| failed(&sink.name, &error))
    }
}

fn open(path: &Path) -> io::Result<(File, Option<AtomicFile>)> {
    if path == Path::new("-") {
        if io::stdout().is_terminal() {
            return Err(io::Error::other("standard output is a terminal"));
        }
        return Ok((io::stdout().as_fd().try_clone_to_owned()?.into(), None));
    }
    if path.metadata().is_ok_and(|existing| !existing.is_file()) {
        return Ok((OpenOptions::new().write(true).open(path)?, None));
    }
    let atomic = AtomicFile::create(path, "dump")?;
    Ok((atomic.file().try_clone()?, Some(atomic)))
}

impl Sink {
    pub(super) fn append(&mut self, items: &[u8]) -> Result<(), Error> {
        let Some((last, rest)) = items.split_last() else { return Ok(()) };
        // In one write: between two, the output would end with a whole item.
        let bytes = [self.held_back.replace(*last).as_slice(), rest].concat();
        self.write(&bytes).map_err(|error| failed(&self.name, &error))
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.compressor {
            Some(compressor) => compressor.write_all(bytes),
            None => self.file.write_all(bytes),
        }
    }
}

fn failed(name: &str, error: &io::Error) -> Error {
    Error::setup(format!("cannot write the dump to {name}: {error}"), "Give -o a file or a pipe with room for it all.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_and_the_last_byte_come_only_at_the_end() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("dump");
        let contents = || folder.path().read_dir().unwrap().map(|it| std::fs::read(it.unwrap().path()).unwrap());
        let start = || {
            let output = Output::create(&path).unwrap();
            [&b"ab"[..], b"", b"cd"].iter().for_each(|items| output.sink.lock().append(items).unwrap());
            output
        };
        let abandoned = start();
        assert!(contents().eq([b"abc"]) && !path.exists());
        drop(abandoned);
        start().finish().unwrap();
        assert!(contents().eq([b"abcd"]) && path.exists());
    }
}
