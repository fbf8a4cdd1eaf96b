//! Advisory file locks, which last until the file is closed or its process ends.

use std::fs::{File, TryLockError};
use std::io;
use std::time::Duration;

/// Takes the lock if it is free.
pub fn try_acquire(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(cause)) => Err(cause),
    }
}

/// Waits for the lock. It polls, since a blocked thread could not be cancelled.
pub async fn acquire(file: &File) -> io::Result<()> {
    while !try_acquire(file)? {
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
    Ok(())
}
