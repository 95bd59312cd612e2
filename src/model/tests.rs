mod counts;
mod detr;
mod fixtures;
mod published;
mod windows;
