"""The exceptions that callers may see. What is wrong with an engine is a finding, never an exception."""


class TrtdoctorError(Exception):
    """Base class of every error that trtdoctor raises on purpose."""


class UsageError(TrtdoctorError):
    """An argument is wrong: a path that does not exist, or a name that means nothing."""
