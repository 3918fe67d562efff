"""The exceptions and warnings that trapfold raises."""


class InputError(ValueError):
    """An argument has an invalid value, shape or type.

    Examples
    --------
    >>> trapfold.sensing_matrix(2)
    Traceback (most recent call last):
    trapfold.core.errors.InputError: ratio must be from 0.01 to 0.5, got ratio=2
    """


class FileFormatError(InputError):
    """A file is corrupt, or its content is not supported.

    Examples
    --------
    >>> np.save("array.npy", [1])
    >>> trapfold.load("array.npy")  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    trapfold.core.errors.FileFormatError: array.npy: not a trapfold model file...
    """


class MissingExtraError(ImportError):
    """A feature needs a library from an optional extra that is not installed."""


class ConvergenceError(RuntimeError):
    """A reconstruction does not reproduce its measurements. The message gives the residual.

    Examples
    --------
    >>> sinogram = np.outer(np.hanning(32), np.arange(30) % 2)  # Every other view is empty.
    >>> trapfold.reconstruct_ct(sinogram, np.arange(0, 180, 6))  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    trapfold.core.errors.ConvergenceError: no image fits the projections...
    """


class ConvergenceWarning(UserWarning):
    """`solve` reached `max_iterations`, `fit` brought no gain, or a kernel estimate failed.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=trapfold.ConvergenceWarning):
    ...     trapfold.solve(np.tri(9), np.arange(9.0) ** 2, max_iterations=1).converged
    False
    """
