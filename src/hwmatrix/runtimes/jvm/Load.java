import java.nio.file.Files;
import java.nio.file.Paths;

/** Loads what each line of load.txt names: `initialise CLASS`, `class CLASS` or `library FILE`. */
public class Load {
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
        System.exit(0); // A thread that an initialiser started must not keep the cell alive.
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
    }
}
