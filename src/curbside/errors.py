"""The errors that a user can fix. Each message gives the file, the cause and what to do."""

NOTHING_READ = "No photo could be read."  # Several commands raise `SourceError` with this message.


class CurbsideError(Exception):
    """The base class of Curbside's errors."""


class SettingsError(CurbsideError):
    """An option or a preset is wrong."""


class SourceError(CurbsideError):
    """A folder, archive, table or array can't be read as a source of photos."""


class PhotoError(CurbsideError):
    """One file can't be decoded. The message is the cause alone, as it is listed beside the file's name."""


class DatasetError(CurbsideError):
    """The photos can't be labelled, split or scored as asked."""


class ModelError(CurbsideError):
    """A model or a backbone can't be found or loaded."""


class DeviceError(CurbsideError):
    """A device gives wrong answers, or has no memory left."""


class WorkspaceError(CurbsideError):
    """The workspace can't be opened, or an output would replace something."""


class TaskError(CurbsideError):
    """A task, a class or a label can't be made or changed as asked."""
