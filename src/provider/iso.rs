//! Writes an ISO 9660 image with Joliet names, of a few files in its root. Offsets are those of ECMA-119.

const SECTOR: usize = 2048;
/// Sixteen unused sectors come first, then the two volume descriptors and their terminator.
const DESCRIPTORS: usize = 16;
/// For each set of names: a path table in each byte order, and the root folder.
const TREES: usize = DESCRIPTORS + 3;
const SECTORS_IN_TREE: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum Names {
    Primary,
    Joliet,
}

impl Names {
    fn spell(self, text: &str) -> Vec<u8> {
        match self {
            Self::Primary => text.into(),
            Self::Joliet => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        }
    }
}

fn both_orders(value: usize) -> Vec<u8> {
    [(value as u32).to_le_bytes(), (value as u32).to_be_bytes()].concat()
}

fn put(image: &mut [u8], at: usize, bytes: &[u8]) {
    image[at..at + bytes.len()].copy_from_slice(bytes);
}

fn record(name: &[u8], sector: usize, length: usize, is_folder: bool) -> Vec<u8> {
    const JANUARY_1970: [u8; 7] = [70, 1, 1, 0, 0, 0, 0];
    let rest = [u8::from(is_folder) << 1, 0, 0, 1, 0, 0, 1, name.len() as u8];
    let mut record =
        [&[0, 0], &*both_orders(sector), &both_orders(length), &JANUARY_1970, &rest, name].concat();
    record.resize(record.len().next_multiple_of(2), 0);
    record[0] = record.len() as u8;
    record
}

/// `files` must be in order of name, and few enough for one sector of names.
pub fn image(label: &str, files: &[(&str, String)]) -> Vec<u8> {
    let mut image = vec![0; (TREES + 2 * SECTORS_IN_TREE) * SECTOR];
    let mut extents = Vec::new();
    for (name, content) in files {
        extents.push((name, image.len() / SECTOR, content.len()));
        image.extend(content.as_bytes());
        image.resize(image.len().next_multiple_of(SECTOR), 0);
    }
    // Drives read ahead, and fail at an early end.
    image.resize(image.len() + 150 * SECTOR, 0);

    for (index, names) in [Names::Primary, Names::Joliet].into_iter().enumerate() {
        let tables = TREES + index * SECTORS_IN_TREE;
        let root = tables + 2;
        let mut folder = [record(&[0], root, SECTOR, true), record(&[1], root, SECTOR, true)].concat();
        for (name, sector, length) in &extents {
            let name = if names == Names::Primary {
                format!("{}.;1", name.to_uppercase())
            } else {
                name.to_string()
            };
            folder.extend(record(&names.spell(&name), *sector, *length, false));
        }
        put(&mut image, root * SECTOR, &folder);
        put(&mut image, tables * SECTOR, &[&[1, 0], &both_orders(root)[..4], &[1, 0]].concat());
        put(&mut image, (tables + 1) * SECTOR, &[&[1, 0], &both_orders(root)[4..], &[0, 1]].concat());
        let descriptor = descriptor(names, label, image.len() / SECTOR, tables, root);
        put(&mut image, (DESCRIPTORS + index) * SECTOR, &descriptor);
    }
    put(&mut image, (DESCRIPTORS + 2) * SECTOR, b"\xffCD001\x01");
    image
}

fn descriptor(names: Names, label: &str, sectors: usize, tables: usize, root: usize) -> Vec<u8> {
    const PATH_TABLE_BYTES: usize = 10;
    let mut sector = vec![0; SECTOR];
    let padded = |text: &str, bytes: usize| names.spell(&format!("{text:bytes$}"))[..bytes].to_vec();
    put(&mut sector, 0, if names == Names::Primary { b"\x01CD001\x01" } else { b"\x02CD001\x01" });
    put(&mut sector, 8, &[padded("", 32), padded(label, 32)].concat());
    put(&mut sector, 80, &both_orders(sectors));
    if names == Names::Joliet {
        put(&mut sector, 88, b"%/E");
    }
    // One volume, the first, with blocks of 2048 bytes.
    put(&mut sector, 120, &[1, 0, 0, 1, 1, 0, 0, 1, 0, 8, 8, 0]);
    put(&mut sector, 132, &both_orders(PATH_TABLE_BYTES));
    put(&mut sector, 140, &both_orders(tables)[..4]);
    put(&mut sector, 148, &both_orders(tables + 1)[4..]);
    put(&mut sector, 156, &record(&[0], root, SECTOR, true));
    put(&mut sector, 190, &padded("", 622));
    put(&mut sector, 813, &b"0000000000000000\0".repeat(4));
    sector[881] = 1;
    sector
}
