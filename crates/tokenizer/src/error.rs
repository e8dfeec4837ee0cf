use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{} is not a folder; give the folder that holds the model's tokenizer files, or a hub id", .0.display())]
    NotAFolder(PathBuf),
    #[error(
        "{} has neither tokenizer.json nor tiktoken.model; download the model's tokenizer files into it",
        .0.display()
    )]
    NoTokenizer(PathBuf),
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{} is a Git LFS pointer, not the file; run `git lfs pull` in its folder", .0.display())]
    LfsPointer(PathBuf),
    #[error("{} is truncated: {cause}; delete it, and download it again", path.display())]
    Truncated { path: PathBuf, cause: String },
    #[error("{} is damaged: {cause}; correct it, or delete it and download it again", path.display())]
    Damaged { path: PathBuf, cause: String },
    #[error("{} cannot be reproduced exactly: {cause}", path.display())]
    Unsupported { path: PathBuf, cause: String },
    #[error(transparent)]
    Hub(#[from] tokendyno_hub::Error),
    #[error("this model has no chat template; give one")]
    NoChatTemplate,
    #[error("the chat template failed: {0}")]
    Chat(String),
    #[error("the tokenizer failed: {0}")]
    Engine(String),
}
