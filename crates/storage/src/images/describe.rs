//! Images as their users see them.

use forkyard_model::Image;
use forkyard_store::{ImageRecord, PulledImage};

pub fn describe_image(name: String, record: ImageRecord) -> Image {
    Image {
        name,
        digest: record.digest,
        size_bytes: record.size_bytes,
        created_at: record.created_at,
        pulled: false,
    }
}

/// Its time is the pull's, which says nothing of whether another project had the image before.
pub fn describe_pull(pulled: PulledImage, record: ImageRecord) -> Image {
    Image { created_at: pulled.pulled_at, pulled: true, ..describe_image(pulled.reference, record) }
}
