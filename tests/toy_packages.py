"""Teaches `check` and `bisect` the toy runtime's packages. Run this file as hwmatrix itself."""

from toys import Awk

from hwmatrix.cli import main
from hwmatrix.runtimes.package import NamedPackage, PackageSupport, Program


class AwkPackages(PackageSupport):
    file_forms = "an .awk file"
    suffix = ".awk"

    def parse_file(self, path):
        if path.suffix != self.suffix:
            return None
        return NamedPackage(self, path.name, "awk_libraries", str(path.absolute()), file=path)

    def write_program(self, installed, code, arch, folder):
        (folder / "load.awk").write_text(f"BEGIN {{ {code or ''} }}\n")
        return Program(folder / "load.awk", "reading the file")


if __name__ == "__main__":
    Awk.package_support = AwkPackages()
    main()
