//! Compares two files' bytes. Holes that both have are skipped, since a guest can make vast ones for free.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::fs::SeekFrom;
use rustix::io::Errno;

const CHUNK_BYTES: usize = 256 * 1024;

pub fn is_same(before: &File, after: &File) -> io::Result<bool> {
    let size = before.metadata()?.len();
    if after.metadata()?.len() != size {
        return Ok(false);
    }
    let chunk_at =
        |offset: u64| usize::try_from(size - offset).map_or(CHUNK_BYTES, |rest| rest.min(CHUNK_BYTES));
    let (mut left, mut right) = (vec![0; chunk_at(0)], vec![0; chunk_at(0)]);
    let mut offset = 0;
    while offset < size {
        let length = chunk_at(offset);
        before.read_exact_at(&mut left[..length], offset)?;
        after.read_exact_at(&mut right[..length], offset)?;
        if left[..length] != right[..length] {
            return Ok(false);
        }
        offset += length as u64;
        offset = next_data(before, offset, size)?.min(next_data(after, offset, size)?);
    }
    Ok(true)
}

/// Where the next data is, or `size` if there is none.
pub fn next_data(file: &File, offset: u64, size: u64) -> io::Result<u64> {
    match rustix::fs::seek(file, SeekFrom::Data(offset)) {
        Err(Errno::NXIO) => Ok(size),
        found => Ok(found?),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sparse(writes: &[(u64, u8)]) -> File {
        let file = tempfile::tempfile().unwrap();
        file.set_len(1 << 40).unwrap();
        writes.iter().for_each(|(offset, byte)| file.write_all_at(&[*byte], *offset).unwrap());
        file
    }

    #[test]
    fn a_hole_equals_written_zeros_and_hides_no_byte() {
        assert!(is_same(&sparse(&[(1 << 30, 0), (1 << 35, 7)]), &sparse(&[(1 << 35, 7)])).unwrap());
        assert!(!is_same(&sparse(&[]), &sparse(&[((1 << 40) - 1, 1)])).unwrap());
        assert!(!is_same(&sparse(&[(1 << 30, 1)]), &sparse(&[])).unwrap());
    }
}
