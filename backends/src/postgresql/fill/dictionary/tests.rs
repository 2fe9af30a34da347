use std::collections::HashMap;

use super::*;

/// So little that every bucket spills.
const MEMORY: usize = 1 << 19;

fn ask(folder: &Path, segments: &mut Vec<PathBuf>, first_id: i64, keys: &[Key]) -> io::Result<Vec<Answer>> {
    let (mut questions, path) = (Questions::new(folder, MEMORY, first_id)?, folder.join(first_id.to_string()));
    keys.iter().try_for_each(|key| questions.ask(*key))?;
    let resolved = questions.resolve(segments, &path, |_| Ok(()))?;
    assert_eq!((resolved.segment_size.is_some(), resolved.next_id), (path.exists(), first_id + keys.len() as i64));
    segments.extend(resolved.segment_size.map(|_| path));
    let mut answers = resolved.answers();
    keys.iter().map(|_| answers.next()).collect()
}

#[test]
fn it_answers_as_a_map_would_also_after_a_rebuild() {
    let (folder, mut chance) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(14));
    let (mut segments, mut map, mut next_id) = (Vec::new(), HashMap::new(), 1);
    for (window, size) in [9000, 0, 1, 9000, 9000].into_iter().enumerate() {
        if window == 4 {
            let mut known = KnownKeys::new(folder.path(), MEMORY).unwrap();
            map.iter().for_each(|(key, id)| known.push(*key, *id).unwrap());
            segments = vec![folder.path().join("rebuilt")];
            known.into_segment(&segments[0]).unwrap();
        }
        // Many keys agree in one half.
        let keys: Vec<Key> = (0..size).map(|_| Key(chance.u64(..1500), chance.u64(..8))).collect();
        let answers = ask(folder.path(), &mut segments, next_id, &keys).unwrap();
        for (key, answer) in keys.into_iter().zip(answers) {
            let id = *map.entry(key).or_insert(next_id);
            assert_eq!(answer, Answer { id, is_new: id == next_id });
            next_id += 1;
        }
    }
}

#[test]
fn a_damaged_segment_gives_no_answer_and_is_deleted() {
    let damages: [fn(&mut Vec<u8>); 4] =
        [|file| file.fill(0), |file| file.fill(255), |file| file.truncate(file.len() - 1), |file| file[20_510] ^= 1];
    for damage in damages {
        let (folder, mut segments, keys) = (tempfile::tempdir().unwrap(), Vec::new(), [Key(5, 5)]);
        ask(folder.path(), &mut segments, 1, &keys).unwrap();
        let mut file = std::fs::read(&segments[0]).unwrap();
        damage(&mut file);
        std::fs::write(&segments[0], file).unwrap();
        assert_eq!(ask(folder.path(), &mut segments, 2, &keys).unwrap_err().kind(), io::ErrorKind::NotFound);
        assert!(!segments[0].exists());
    }
}
