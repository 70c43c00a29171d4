import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Set;
import java.util.TreeSet;

/** Loads what each line of load.txt names: `initialise CLASS`, `class CLASS` or `library FILE`. */
public class Load {
    private static final String LOADED = "hwmatrix: loaded ";
    private static final Set<String> files = new TreeSet<>();

    public static void main(String[] args) throws Exception {
        int loaded = 0;
        LinkageError skipped = null;
        for (String line : Files.readAllLines(Paths.get("load.txt"))) {
            String[] words = line.split(" ", 2);
            if (words[0].equals("library")) {
                loadLibrary(Paths.get("libraries", words[1]).toAbsolutePath().toString());
            } else if (words[0].equals("initialise")) {
                Class.forName(words[1]);
            } else {
                try {
                    Class.forName(words[1], false, Load.class.getClassLoader());
                } catch (NoClassDefFoundError optionalDependency) {
                    skipped = optionalDependency;
                    continue;
                }
            }
            loaded++;
        }
        if (loaded == 0) {
            throw skipped;
        }
        System.out.println("loaded " + loaded);
        printRecord();
        System.exit(0); // A thread that an initialiser started must not keep the cell alive.
    }

    /** Prints the libraries that it loaded itself, and the files that are mapped as the dynamic loader does. */
    private static void printRecord() throws IOException {
        for (String line : Files.readAllLines(Paths.get("/proc/self/maps"), StandardCharsets.ISO_8859_1)) {
            int start = line.indexOf('/');
            boolean isPrivate = line.charAt(line.indexOf(' ') + 4) == 'p';
            if (start > 0 && isPrivate && !isSystems(line.substring(start))) {
                files.add(line.substring(start));
            }
        }
        for (String file : files) {
            System.out.println(LOADED + file);
        }
        System.out.println(LOADED);
    }

    private static boolean isSystems(String path) {
        return path.startsWith("/usr/") || path.startsWith("/lib") || path.startsWith("/opt/runtime/");
    }

    /** Loads a library. JNI_OnLoad may refuse an unknown caller, but by then the library has loaded. */
    private static void loadLibrary(String path) {
        try {
            System.load(path);
        } catch (UnsatisfiedLinkError error) {
            if (!String.valueOf(error.getMessage()).contains("unsupported JNI version")) {
                throw error;
            }
        } catch (NoClassDefFoundError | NoSuchMethodError | NoSuchFieldError refusal) {
            System.out.println(path + ": " + refusal);
        }
        files.add(path); // The JVM unloads a library whose JNI_OnLoad refuses.
    }
}
