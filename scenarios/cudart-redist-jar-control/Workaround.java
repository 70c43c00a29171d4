import org.bytedeco.javacpp.Loader;

/** Once the library is in the process, TensorFlow finds it by its soname. */
public class Workaround {
    public static void main(String[] args) throws Exception {
        System.load(Loader.cacheResource("/org/bytedeco/cuda/linux-x86_64/libcudart.so.12").getPath());
        Repro.main(args);
    }
}
