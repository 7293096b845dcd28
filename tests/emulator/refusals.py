"""What NumPy's functions allow and those of CuPy 14 do not."""

import functools

from .arrays import ndarray


def _names(text):
    return frozenset(text.split())


ABSENT = {
    "numpy": _names(
        """False_ ScalarType True_ asmatrix block bmat busday_count busday_offset busdaycalendar
        bytes_ character clongdouble complex256 datetime64 datetime_as_string datetime_data
        einsum_path errstate flexible float128 frompyfunc fromregex geomspace get_include getbufsize
        geterr geterrcall histogram_bin_edges info insert is_busday isnat little_endian longdouble
        matrix matvec memmap nanpercentile nanquantile ndenumerate nditer nested_iters object_
        polyder polydiv polyint recarray record sctypeDict setbufsize seterr seterrcall show_runtime
        spacing str_ test timedelta64 typecodes unstack vecdot vecmat void"""
    ),
    "numpy.linalg": _names("diagonal matrix_norm multi_dot outer svdvals trace vecdot vector_norm"),
    "numpy.fft": frozenset(),
}
_REDUCTIONS = _names("all amax amin any max mean min nanmax nanmin nansum prod std sum var")
_TRANSFORMS = _names("fft ifft rfft irfft fftn ifftn rfftn irfftn")
_MAKERS = _names("arange eye full full_like linspace ones ones_like zeros zeros_like")
#: The functions that lack each keyword.
LACKING = {
    "where": _REDUCTIONS,
    "initial": _REDUCTIONS,
    "correction": _names("std var"),
    "device": _MAKERS | _names("astype fftfreq rfftfreq"),
    "like": _MAKERS,
    "keepdims": _names("count_nonzero"),
    "mode": _names("take"),
    "min": _names("clip"),
    "max": _names("clip"),
    "out": _TRANSFORMS,
}
# These use their first argument as an array, without converting it.
_OF_AN_ARRAY = (
    _REDUCTIONS
    | _TRANSFORMS
    | _names(
        """argmax argmin argsort astype broadcast_to clip dot empty_like expand_dims flip full_like
        ones_like ravel reshape roll sort squeeze take transpose where zeros_like"""
    )
)
_OF_ARRAYS = _names("concatenate stack")


def strict(name, function, is_ufunc):
    @functools.wraps(function)
    def checked(*args, **kwargs):
        for keyword in kwargs:
            if name in LACKING.get(keyword, ()) or (is_ufunc and keyword == "where"):
                raise TypeError(f"{name}() got an unexpected keyword argument {keyword!r}")
        if is_ufunc:
            wrong = [value for value in args if isinstance(value, list | tuple)]
        else:
            arrays = args[0] if name in _OF_ARRAYS else args[: name in _OF_AN_ARRAY]
            wrong = [value for value in arrays if not isinstance(value, ndarray)]
        if wrong:
            raise TypeError(f"{name}: Unsupported type {type(wrong[0])}")
        return function(*args, **kwargs)

    return checked
