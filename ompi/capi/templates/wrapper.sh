#!/bin/sh
# Skein MPI's @LANGUAGE@ compiler wrapper for the @ABI@. It finds the installation from its own path.
set -f

name=${0##*/}
self=$(readlink -f -- "$0") || exit
prefix=${self%/*/*}
includes=$prefix/@INCLUDE@
libraries=$prefix/lib
version=@VERSION@
language=@LANGUAGE@

case ${self##*/} in
osh*) SKEIN_CC=${SKEIN_CC:-$OSHMEM_CC} SKEIN_CXX=${SKEIN_CXX:-$OSHMEM_CXX} ;;
esac

# The compiler may be several words, such as "ccache gcc", so it is expanded without quotes.
case $language in
C) compiler=${SKEIN_CC:-${MPICH_CC:-${OMPI_CC:-cc}}} variable=SKEIN_CC ;;
Fortran) compiler=${SKEIN_FC:-${MPICH_FC:-${OMPI_FC:-gfortran}}} variable=SKEIN_FC ;;
*) compiler=${SKEIN_CXX:-${MPICH_CXX:-${OMPI_CXX:-c++}}} variable=SKEIN_CXX ;;
esac

usage() {
    cat <<END
Usage: $name [COMPILER ARGUMENTS]
Runs the $language compiler with the flags for Skein MPI. $variable chooses the compiler.

These print and run nothing:
  -show, -showme, -link-info            the whole command
  -compile-info                         the command without the flags for linking
  -showme:compile, -show-compile-info   the flags for compiling
  -showme:link, -show-link-info         the flags for linking
  -showme:command, -showme:incdirs, -showme:libdirs, -showme:libs, -showme:version
END
}

# Prints words for a shell to read. CMake needs the quotes to open after the flag: -I"/a b".
show() {
    separator=
    for word; do
        case $word in
        '' | *[!A-Za-z0-9_./,:=+@%-]*)
            case $word in
            -I*) flag=-I ;;
            -L*) flag=-L ;;
            -Wl,*) flag=-Wl, ;;
            *) flag= ;;
            esac
            word=$flag\"$(printf '%s\n' "${word#"$flag"}" | sed 's/["$`\\]/\\&/g')\"
            ;;
        esac
        printf '%s%s' "$separator" "$word"
        separator=' '
    done
    echo
}

# Runs its arguments with the flags for linking after them.
with_link_flags() {
    case $libraries in
    *,*) "$@" -L"$libraries" -Xlinker -rpath -Xlinker "$libraries" @LINK@ ;;
    *) "$@" -L"$libraries" -Wl,-rpath -Wl,"$libraries" @LINK@ ;;
    esac
}

# Take our own arguments out of the list, and see whether the compiler will link.
action=exec links=yes has_input=no
for argument; do
    shift
    case $argument in
    --show-*) ;;
    --show*) argument=${argument#-} ;;
    esac
    case $argument in
    -show | -showme | -link[-_]info) action=show; continue ;;
    -compile[-_]info) action=show links=no; continue ;;
    -showme:compile | -show-compile-info) show -I"$includes"; exit ;;
    -showme:link | -show-link-info) with_link_flags show; exit ;;
    -showme:command) show $compiler; exit ;;
    -showme:incdirs) show "$includes"; exit ;;
    -showme:libdirs) show "$libraries"; exit ;;
    -showme:libs) show @LIBRARIES@; exit ;;
    -showme:version) echo "$name: Skein MPI $version (Language: $language)"; exit ;;
    -showme:help | -help) usage; exit ;;
    -show* | --show-*)
        echo "$name: $argument is not a query that I know; \`$name -help\` lists them" >&2
        exit 2
        ;;
    -cc=* | -cxx=* | -fc=* | -f77=* | -f90=*) compiler=${argument#*=}; continue ;;
    -c | -S | -E | -M | -MM | -fsyntax-only) links=no ;;
    - | -l*) has_input=yes ;;
    -*) ;;
    *) has_input=yes ;;
    esac
    set -- "$@" "$argument"
done

if [ $action = exec ]; then
    if ! command -v "${compiler%% *}" >/dev/null; then
        echo "$name: the compiler \`$compiler\` was not found; install it, or name another in $variable" >&2
        exit 127
    fi
    # With a library on its command line, the compiler would answer -v by trying to link.
    [ $has_input = yes ] || links=no
    [ "$*" != -v ] || echo "$name for Skein MPI version $version"
fi

if [ $links = yes ]; then
    with_link_flags $action $compiler -I"$includes" "$@"
else
    $action $compiler -I"$includes" "$@"
fi
