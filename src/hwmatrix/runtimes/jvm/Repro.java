import java.io.DataInputStream;
import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.jar.JarEntry;
import java.util.jar.JarFile;
import java.util.regex.Pattern;

/**
 * Initialises each class of the project's jar, and sees that its native code for this platform loads.
 * That is weak evidence: add calls that reach the native code.
 */
public class Repro {
    private static final String ARCH = System.getProperty("os.arch");
    private static final boolean ON_ARM = ARCH.equals("aarch64");
    private static final Pattern THIS_SYSTEM = words("linux|posix|unix");
    private static final Pattern OTHER_SYSTEM = words("osx|os x|mac|macos|macosx|darwin|ios|kqueue|k queue|kevent"
            + "|windows|win|win32|win64|kernel32|\\w*bsd|solaris|sunos|aix|zos");
    private static final Pattern OTHER_CPU =
            words("android|ppc\\w*|s390x?|riscv\\w*|" + (ON_ARM ? "x86|x64|amd64" : "aarch64|arm64"));
    private static final Pattern SPECIAL_HARDWARE = words("avx\\w*|sse\\w*|fma|sve\\w*|cuda\\w*|gpu|rocm|opencl");
    private static final Set<String> leftOut = new HashSet<>();

    public static void main(String[] args) throws Exception {
        String own = Arrays.stream(System.getProperty("java.class.path").split(":"))
                .filter(path -> path.endsWith(".jar") && !path.matches(".*-(sources|javadoc|tests)\\.jar"))
                .findFirst()
                .get();
        Set<String> mappedBefore = mappedFiles();
        int classes = 0;
        try (JarFile jar = new JarFile(own)) {
            for (JarEntry entry : Collections.list(jar.entries())) {
                if (entry.getName().matches("[^-]+\\.class")) {
                    classes += initialise(entry.getName().replaceAll("\\.class$", "").replace('/', '.')) ? 1 : 0;
                }
            }
            Set<String> mapped = mappedFiles();
            mapped.removeAll(mappedBefore);
            int libraries = loadLibraries(jar, mapped);
            String start = classes + libraries > 0 ? "loaded " : "could load ";
            System.out.println(start + classes + " classes and " + libraries + " native libraries");
        } catch (LinkageError error) {
            error.printStackTrace();
            System.exit(1);
        }
        System.exit(0); // A thread that an initialiser started must not keep the cell alive.
    }

    /** Returns false for a class that is for another platform, or that needs an optional dependency. */
    private static boolean initialise(String name) throws ClassNotFoundException {
        if (isForAnotherPlatform(name)) {
            System.out.println("left out " + name + ", which is for another platform");
            return false;
        }
        try {
            Class.forName(name);
            return true;
        } catch (Error error) {
            String last = String.valueOf(error.getMessage()).replaceAll(".* ", "");
            if (error instanceof NoClassDefFoundError
                    && (error.getCause() instanceof ClassNotFoundException || leftOut.contains(last))) {
                leftOut.add(name);
                System.out.println("left out " + name + ", which needs " + last);
                return false;
            }
            Throwable cause = error.getCause() == null ? error : error.getCause();
            throw new LinkageError("cannot initialise " + name + ": " + cause, error);
        }
    }

    /** Loads the jar's libraries for this platform, unless its classes have chosen among them. Returns how many. */
    private static int loadLibraries(JarFile jar, Set<String> mapped) throws IOException {
        Map<String, List<JarEntry>> buildsByName = new TreeMap<>();
        String foreign = null;
        int inUse = 0;
        for (JarEntry entry : Collections.list(jar.entries())) {
            String name = new File(entry.getName()).getName();
            int machine = name.matches(".+\\.so(\\.\\d+)*") ? machineOf(jar, entry) : 0;
            if (machine == (ON_ARM ? 183 : 62) && !isForAnotherPlatform(entry.getName())) {
                inUse += mapped.removeIf(path -> path.contains(name.replaceAll("^lib|\\.so.*", ""))
                        || path.endsWith(" (deleted)") || new File(path).length() == entry.getSize()) ? 1 : 0;
                buildsByName.computeIfAbsent(name, key -> new ArrayList<>()).add(entry);
            } else if (machine != 0 && !has(OTHER_SYSTEM, entry.getName())) {
                foreign = entry.getName();
            }
        }
        if (buildsByName.isEmpty() && foreign != null) {
            throw new UnsatisfiedLinkError("the jar has " + foreign + ", but no library for " + ARCH);
        }
        if (inUse > 0) {
            return inUse;
        }
        boolean onMusl = mappedFiles().stream().anyMatch(path -> path.contains("/ld-musl-"));
        Comparator<JarEntry> plainestFirst = Comparator.comparing(entry ->
                (has(SPECIAL_HARDWARE, entry.getName()) ? 1 : 0)
                        + (has(words("musl|alpine"), entry.getName()) == onMusl ? 0 : 2));
        List<JarEntry> chosen = new ArrayList<>();
        buildsByName.values().forEach(builds -> chosen.add(Collections.min(builds, plainestFirst)));
        JarEntry plainest = chosen.isEmpty() ? null : Collections.min(chosen, plainestFirst);
        chosen.removeIf(entry -> plainestFirst.compare(entry, plainest) > 0);
        loadAll(jar, new ArrayList<>(chosen));
        return chosen.size();
    }

    /** Loads libraries in rounds, since one may need another. */
    private static void loadAll(JarFile jar, List<JarEntry> waiting) throws IOException {
        Path folder = Files.createTempDirectory(Paths.get("").toAbsolutePath(), "libraries");
        for (JarEntry entry : waiting) {
            Files.copy(jar.getInputStream(entry), folder.resolve(new File(entry.getName()).getName()));
        }
        while (!waiting.isEmpty()) {
            List<JarEntry> failed = new ArrayList<>();
            LinkageError first = null;
            for (JarEntry entry : waiting) {
                try {
                    System.load(folder.resolve(new File(entry.getName()).getName()).toString());
                } catch (UnsatisfiedLinkError error) {
                    // JNI_OnLoad may refuse an unknown caller, but by then the library has loaded.
                    if (!String.valueOf(error.getMessage()).contains("unsupported JNI version")) {
                        failed.add(entry);
                        first = first != null ? first : new LinkageError("cannot load " + entry + ": " + error, error);
                    }
                } catch (NoClassDefFoundError | NoSuchMethodError | NoSuchFieldError refusal) {
                    System.out.println(entry + ": " + refusal);
                }
            }
            if (failed.size() == waiting.size()) {
                throw first;
            }
            waiting = failed;
        }
    }

    /** Returns the number of the architecture that an ELF file is for, or 0 for another file. */
    private static int machineOf(JarFile jar, JarEntry entry) throws IOException {
        byte[] header = new byte[20];
        if (entry.getSize() >= header.length) {
            try (InputStream content = jar.getInputStream(entry)) {
                new DataInputStream(content).readFully(header);
            }
        }
        return header[0] == 0x7f && header[1] == 'E' ? (header[18] | header[19]) & 0xff : 0;
    }

    private static Set<String> mappedFiles() throws IOException {
        Set<String> paths = new HashSet<>();
        for (String line : Files.readAllLines(Paths.get("/proc/self/maps"))) {
            if (line.matches("\\S+ r.x. [^/]*/.*")) {
                paths.add(line.substring(line.indexOf('/')));
            }
        }
        return paths;
    }

    private static boolean isForAnotherPlatform(String name) {
        return has(OTHER_CPU, name) || has(OTHER_SYSTEM, name) && !has(THIS_SYSTEM, name);
    }

    /** Says whether a name such as `a.osx.LibKevent` or `win-x64/a.dll` has one of these words. */
    private static boolean has(Pattern words, String name) {
        String spaced = name.replaceAll("(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[\\W_]", " ");
        return words.matcher(spaced.toLowerCase(Locale.ROOT)).find();
    }

    private static Pattern words(String choices) {
        return Pattern.compile("\\b(" + choices + ")\\b");
    }
}
